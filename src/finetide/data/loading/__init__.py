"""Joins a source's tables into one frame of rows. `load` is the way in."""
