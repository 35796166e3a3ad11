"""finetide keeps a text classifier current.

The public names are those in each package's `__all__`; everything else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from finetide.errors import UserError

if TYPE_CHECKING:
    from finetide.estimator.classifier import TextClassifier

__all__ = ["TextClassifier", "UserError"]


def __getattr__(name: str) -> Any:
    """The estimator is imported only when it is asked for, so that `--help` stays quick."""
    if name != "TextClassifier":
        raise AttributeError(f"module 'finetide' has no attribute {name!r}")
    return import_module("finetide.estimator.classifier").TextClassifier
