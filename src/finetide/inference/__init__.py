"""Using a model."""

__all__: list[str] = []
