"""Prefect flows."""

__all__: list[str] = []
