"""finetide keeps a text classifier current.

The public names are those in each package's `__all__`; everything else may change.
"""

from finetide.errors import UserError

__all__ = ["UserError"]
