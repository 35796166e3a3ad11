"""The training loop. It needs only torch, transformers, accelerate, pyarrow and numpy."""

__all__: list[str] = []
