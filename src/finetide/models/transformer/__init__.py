"""Loading a transformer with torch, giving it a head, and running it fast."""

POOLED_SIZE = 0.5  # the root mean square of a pooler's outputs, which keeps tanh nearly straight
