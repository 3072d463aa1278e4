"""Reading a config from YAML and from KEY VALUE pairs."""

import difflib
import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode

from ..errors import DaodError
from .keys import default_config
from .origin import own_files, paths_beside

SHIPPED_CONFIGS = Path(__file__).parent.parent / "configs"


def load_config(path: str | Path, overrides: Sequence[Any] = (), base: CfgNode | None = None) -> CfgNode:
    """`base` or the defaults, then a YAML file with its _BASE_ files, then KEY VALUE pairs."""
    cfg = default_config() if base is None else base.clone()
    from_file = read_settings(path)
    apply_overrides(cfg, as_overrides(from_file | paths_beside(Path(path), from_file)))
    apply_overrides(cfg, overrides)
    own_keys = [key for content in own_files(Path(path), SHIPPED_CONFIGS) for key, _ in flatten(content)]
    cfg.GIVEN_KEYS = tuple(sorted({*cfg.GIVEN_KEYS, *own_keys, *overrides[::2]}))
    return cfg


def read_settings(path: str | Path) -> dict[str, Any]:
    """What a YAML file and its _BASE_ files set, by dotted key."""
    try:
        return dict(flatten(CfgNode.load_yaml_with_base(str(path), allow_unsafe=False)))
    except (OSError, ValueError, AssertionError, RecursionError, yaml.YAMLError) as error:
        raise DaodError(f"config {path}: {' '.join(str(error).split())}") from error
    except (TypeError, AttributeError) as error:
        raise DaodError(f"config {path}: expected a YAML mapping of config keys") from error


def as_overrides(settings: Mapping[str, Any]) -> list[Any]:
    """KEY VALUE pairs in one list, as on a command line."""
    return [item for pair in settings.items() for item in pair]


def apply_overrides(cfg: CfgNode, overrides: Sequence[Any]) -> None:
    if len(overrides) % 2:
        raise DaodError(f"overrides must be KEY VALUE pairs after all flags, got: {list(overrides)}")
    known = dict(flatten(cfg))
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        if key not in known:
            similar = difflib.get_close_matches(key, known, n=1, cutoff=0.8)
            hint = f"; did you mean {similar[0]}?" if similar else ""
            raise DaodError(f"unknown config key {key}{hint}")
        try:
            cfg.merge_from_list([key, _as_type_of(known[key], value)])
        except (ValueError, AssertionError) as error:
            raise DaodError(f"{key} needs a value like {known[key]!r}, not {value!r}") from error


def _as_type_of(current: Any, value: Any) -> Any:
    """Accept what people type and YACS refuses: 0 for 0.0, true, one item for a tuple, a folder named 1."""
    decoded = CfgNode._decode_cfg_value(value)
    if isinstance(current, str):
        if isinstance(decoded, str):
            return repr(decoded)  # YACS decodes the value once more
        return repr("" if value is None else str(value))
    if isinstance(current, bool) and decoded in ("true", "false"):
        return decoded == "true"
    if isinstance(current, float) and type(decoded) is int:
        return float(decoded)
    if isinstance(current, tuple) and not isinstance(decoded, tuple | list):
        return () if decoded is None else (decoded,)
    return decoded


def lookup(cfg: CfgNode, key: str) -> Any:
    """The value of a dotted key."""
    return functools.reduce(operator.getitem, key.split("."), cfg)


def flatten(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value."""
    for name, value in node.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
