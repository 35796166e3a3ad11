"""Model versions and the champion alias, kept in MLflow."""

__all__: list[str] = []
