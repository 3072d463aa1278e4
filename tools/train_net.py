#!/usr/bin/env python
"""Train or evaluate from a config file. The same as `daod train`."""

import sys

from daod.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
