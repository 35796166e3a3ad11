"""Metrics, thresholds, their intervals and the report."""
