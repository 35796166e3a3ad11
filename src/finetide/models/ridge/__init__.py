"""Kernel ridge over frozen sentence vectors and words, alone or blended with tuned top layers."""
