"""What went wrong, in words for someone who labels and does not program."""

from concurrent.futures import BrokenExecutor

from finetide.errors import Unavailable, UserError


def cause_in_words(error: Exception) -> str:
    """Only finetide's own errors have messages that are written for people."""
    if isinstance(error, UserError | Unavailable):
        return str(error)
    if isinstance(error, MemoryError | BrokenExecutor):
        return "The machine seems to be short of memory. Close other programs."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}. Check the disk and its permissions."
    return "Something unexpected happened. The terminal that runs `finetide label` has the details."
