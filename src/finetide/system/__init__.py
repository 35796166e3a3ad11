"""This machine: its environment, files, processes and ports, and the workspace on it."""
