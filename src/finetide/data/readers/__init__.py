"""A file becomes a table: one module for each format."""
