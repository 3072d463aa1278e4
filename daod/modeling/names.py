"""Wrapping a module without renaming its tensors."""

from typing import Any

from torch import nn


class KeepsTensorNames(nn.Module):
    """A module in whose `state_dict` the tensors of one child have the names that they have in that child.

    So one weight file fits a detector and whatever holds it, also in Detectron2's own checkpointer.

    Args:
        child: the name of that child's attribute.
    """

    def __init__(self, child: str) -> None:
        super().__init__()
        self._child_name = child

    def state_dict(self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:  # type: ignore[override]
        state = super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
        inner = f"{prefix}{self._child_name}."
        for key in [key for key in state if key.startswith(inner)]:
            short = prefix + key.removeprefix(inner)
            if short in state:
                raise ValueError(f"{type(self).__name__} and its {self._child_name} both have a {short}")
            state[short] = state.pop(key)
        return state

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        for key in self.get_submodule(self._child_name).state_dict():
            if prefix + key in state:
                state[f"{prefix}{self._child_name}.{key}"] = state.pop(prefix + key)
        super()._load_from_state_dict(state, prefix, *arguments)
