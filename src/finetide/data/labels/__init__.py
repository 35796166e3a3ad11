"""From label cells to a task and its classes."""
