"""Where the page's record lies. Every run asks, so this imports nothing heavy."""

from pathlib import Path


def record_of(view: Path) -> Path:
    """It is hidden, so that no run takes it for data."""
    return view.with_name(f".{view.name}.record")
