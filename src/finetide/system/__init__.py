"""This machine: its environment, files, processes, ports and terminal, and the workspace on it."""
