"""Choosing what to train: the base model, the recipe, and the best of several tries."""
