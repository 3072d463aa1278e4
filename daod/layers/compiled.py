"""Small regions that `torch.compile` fuses, while a trainer asks for it.

Each is compiled for all sizes at once. Whole networks would take minutes, and gain little more.
"""

import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..structures import Rows

_compiling = ContextVar("compiling", default=False)
_COMPILER_SETTINGS = {
    # The floats are settings, not inputs. A machine that cannot compile gets a warning and the plain code.
    "torch._dynamo.config": {"specialize_float": True, "recompile_limit": 16, "suppress_errors": True},
    "torch.fx.experimental._config": {"use_duck_shape": False},  # sizes that are equal now may differ later
}


@contextmanager
def compiling(enabled: bool) -> Iterator[None]:
    """Inside this context, functions marked `@compiled` run through `torch.compile` if `enabled`."""
    token = _compiling.set(enabled)
    try:
        yield
    finally:
        _compiling.reset(token)


def _without_base(argument: Any) -> Any:
    """The compiler would make one version for views and another for tensors that own their memory."""
    if isinstance(argument, Rows):
        return argument.map(_without_base)
    if not isinstance(argument, Tensor) or argument._base is None:
        return argument
    return torch.ops.aten._unsafe_view(argument, argument.shape)


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function of positional arguments as a region. Outside `compiling` it runs as written."""

    @functools.cache
    def fused() -> Callable[..., Any]:
        result = torch.compile(function, dynamic=True)
        for module, change in _COMPILER_SETTINGS.items():
            result = importlib.import_module(module).patch(change)(result)
        return result

    @functools.wraps(function)
    def region(*arguments: Any) -> Any:
        if torch.compiler.is_compiling() or not _compiling.get():
            return function(*arguments)
        needs_gradient = torch.is_grad_enabled() and any(
            isinstance(item, nn.Module) or getattr(item, "requires_grad", False) for item in arguments
        )
        # Each gradient mode is compiled apart. Where none is needed, the student shares the teacher's.
        with torch.set_grad_enabled(needs_gradient):
            return fused()(*map(_without_base, arguments))

    return cast(Function, region)


def recomputed(function: Callable[..., Any], *arguments: Tensor) -> Any:
    """`function(*arguments)`. In a compiled region, the backward pass recomputes it to save memory."""
    if torch.compiler.is_compiling() and torch.is_grad_enabled():
        return checkpoint(function, *arguments, use_reentrant=False)
    return function(*arguments)
