"""Comparing answers, whose scores may differ in their last digits."""

import pytest


def close_to(value):
    if isinstance(value, dict):
        return {key: close_to(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(close_to, value))
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value
