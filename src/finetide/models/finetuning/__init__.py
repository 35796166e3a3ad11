"""The training loop. It needs only torch, transformers, accelerate, pyarrow and numpy."""
