"""One Prefect task a step: caching, retries and what the UI shows."""

__all__: list[str] = []
