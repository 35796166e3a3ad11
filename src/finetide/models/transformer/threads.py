"""This has moved to `cpu`."""

from finetide.models.transformer.cpu import sharing_cores

__all__ = ["sharing_cores"]
