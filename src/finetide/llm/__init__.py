"""Asking an LLM for labels: in a run, and for the rows that a model is not confident of."""
