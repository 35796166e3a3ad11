"""What people see: their own text kept as text, and what is going on."""
