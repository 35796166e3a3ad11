"""Texts without labels on their way in, and answers on their way out."""
