"""Masked language models: pretraining one, judging it, and what it makes of a text."""
