"""Checks, labels and splits the loaded rows. `validate` has the order."""
