"""What labelling tools export: one small reader for each."""
