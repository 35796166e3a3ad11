"""The command line: parse arguments, call a flow or the library, print."""

from finetide.cli.app import main

__all__ = ["main"]
