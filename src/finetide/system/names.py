"""What a registered model may be called."""

import re


def is_model_name(name: str) -> bool:
    """Such a name is safe in a file's name and in a query."""
    return re.fullmatch(r"\w[\w.-]{0,99}", name) is not None
