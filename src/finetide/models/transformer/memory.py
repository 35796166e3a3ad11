"""These have moved to `cpu`."""

from finetide.models.transformer.cpu import release_memory, reusing_memory

__all__ = ["release_memory", "reusing_memory"]
