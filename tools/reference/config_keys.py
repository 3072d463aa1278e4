"""The reference of config keys. A key's meaning is the comment above the line that defines it."""

import inspect
import linecache
from collections import defaultdict
from typing import Any
from unittest.mock import patch

from detectron2.config import CfgNode, get_cfg

from daod import add_daod_config, load_config
from daod.config import SHIPPED_CONFIGS, flatten

_INTRODUCTION = """\
# Config keys

Give a key after any command that trains or predicts, or in a YAML file for [`daod train`](training.md):

```sh
daod adapt --source day/ --target night/ --output output/night SOLVER.MAX_ITER 2000 TEST.REPORT False
```

This page has every key that daod adds to Detectron2's or changes. *Default* is the value before any config
file is read. *Recipe* is the default recipe's on a CPU, where that differs. A run's own `config.yaml` has
all its values, including [those that follow the data](training.md#what-follows-the-data). `_BASE_` may be a
list, in which later files win.

`python tools/write_reference.py` writes this page from the code.
"""
_STOCK_INTRODUCTION = """\
## Detectron2's keys in the default recipe

These and all other keys mean what they do in Detectron2's `config/defaults.py`.
"""


def page() -> str:
    with patch("torch.cuda.is_available", return_value=False):  # the same page on every machine
        cfg, comments = _commented_config()
        recipe = dict(flatten(load_config(SHIPPED_CONFIGS / "quick/default.yaml")))
    sections = defaultdict(list)
    stock_rows = []
    for key, default in flatten(cfg):
        in_recipe = "" if recipe[key] == default else _code(recipe[key])
        if key in comments:
            section = key.partition(".")[0] if "." in key else "General"
            sections[section].append([f"`{key}`", _code(default), in_recipe, comments[key]])
        elif in_recipe:
            stock_rows.append([f"`{key}`", _code(default), in_recipe])

    parts = [_INTRODUCTION]
    for section, rows in sections.items():
        parts += [f"## {section}\n", _table(["Key", "Default", "Recipe", "Meaning"], rows)]
    return "\n".join([*parts, _STOCK_INTRODUCTION, _table(["Key", "Default", "Recipe"], stock_rows)])


def _commented_config() -> tuple[CfgNode, dict[str, str]]:
    """The default config, and the comment on each key that daod sets in it."""
    cfg = get_cfg()
    comments: dict[tuple[int, str], str] = {}  # by the node and the name in it
    assign = CfgNode.__setattr__

    def record(node: CfgNode, name: str, value: Any) -> None:
        caller = inspect.stack(0)[1]
        comments[id(node), name] = _comment_above(caller.filename, caller.lineno)
        assign(node, name, value)

    with patch.object(CfgNode, "__setattr__", record):
        add_daod_config(cfg)

    def by_key(node: CfgNode, prefix: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, value in node.items():
            if isinstance(value, CfgNode):
                found |= by_key(value, f"{prefix}{name}.")
            elif (id(node), name) in comments:
                found[prefix + name] = comments[id(node), name]
        return found

    return cfg, by_key(cfg, "")


def _comment_above(file: str, line: int) -> str:
    above = linecache.getline(file, line - 1).strip()
    if not above.startswith("#"):
        return ""
    return f"{_comment_above(file, line - 1)} {above.removeprefix('# ')}".strip()


def _code(value: Any) -> str:
    return f"`{value!r}`"


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
