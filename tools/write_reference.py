#!/usr/bin/env python
"""Write docs/config.md and docs/api.md from the code. A test fails if they are out of date."""

import argparse
from pathlib import Path

from reference import api, config_keys

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).resolve().parents[1] / "docs")
    folder = parser.parse_args().output
    (folder / "config.md").write_text(config_keys.page())
    (folder / "api.md").write_text(api.page())
