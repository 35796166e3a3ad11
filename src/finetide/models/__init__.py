"""The plan of what to train, the encoders, and the three trainers with their models."""
