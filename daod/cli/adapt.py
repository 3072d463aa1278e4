"""`daod adapt`."""

from argparse import Namespace

from ..recipes.adapt import adapt


def run(options: Namespace) -> None:
    adapt(**vars(options))
