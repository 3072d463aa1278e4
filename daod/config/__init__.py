"""Configs: the trainer's keys, loading, and checks. A method or detector keeps its own keys in its folder."""

from .checks import validate, validate_batch
from .keys import add_daod_config, default_config
from .loading import SHIPPED_CONFIGS, apply_overrides, as_overrides, flatten, load_config, lookup

__all__ = [
    "SHIPPED_CONFIGS",
    "add_daod_config",
    "apply_overrides",
    "as_overrides",
    "default_config",
    "flatten",
    "load_config",
    "lookup",
    "validate",
    "validate_batch",
]
