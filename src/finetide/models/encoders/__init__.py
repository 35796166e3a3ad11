"""Pretrained encoders: which to take, how each reads a text, and the vectors that it gives."""
