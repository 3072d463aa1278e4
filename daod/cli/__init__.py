"""The subcommands' arguments. `main` takes a whole command line."""

from daod_command import main

__all__ = ["main"]
