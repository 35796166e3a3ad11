"""Metrics, thresholds, the gate's statistics and the report."""

__all__: list[str] = []
