"""`daod distill`."""

from argparse import Namespace

from ..recipes.distill import distill


def run(options: Namespace) -> None:
    distill(**vars(options))
