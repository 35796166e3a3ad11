"""Corrections to labels: reading them, and applying them to the rows."""
