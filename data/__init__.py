"""The bundled sample and example configs."""

__all__: list[str] = []
