"""The reference of the Python API, from signatures and docstrings."""

import inspect
import re
import typing
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any

import daod

_INTRODUCTION = """\
# The Python API

Each command is one function, with the flags as arguments. `overrides` are the command's `KEY VALUE` pairs:

```python
import daod

run = daod.adapt("day/", "night/", "output/night", overrides=["SOLVER.MAX_ITER", 2000])
found = daod.Predictor(run.model)("photo.jpg")
```

[Extending](extending.md) describes the classes that a method or a detector derives from.
`python tools/write_reference.py` writes this page from the code.
"""
_JOBS = ("adapt", "distill", "suggest", "evaluate", "predict", "Predictor", "export")
_SECTION = re.compile(r"(Args|Attributes|Returns|Raises):")


def page() -> str:
    others = [name for name in daod.__all__ if name not in _JOBS and callable(getattr(daod, name))]
    public = {f"daod.{name}": getattr(daod, name) for name in (*_JOBS, *others)}
    public["daod.engine.train"] = daod.engine.train
    parts = [_INTRODUCTION]
    for name, member in public.items():
        parts += _entry(name, member, level=2)
    parts.append("## Results\n")
    results = dict.fromkeys(result for member in public.values() for result in _result_types(member))
    for result in results:
        parts += _entry(result.__name__, result, level=3)
    return "\n".join(parts)


def _entry(name: str, member: Any, level: int) -> list[str]:
    parts = [f"{'#' * level} {name}\n"]
    if inspect.isfunction(member):
        parts.append(_signature(name, member))
    elif "__init__" in vars(member) and not is_dataclass(member):
        parts.append(_signature(name, member.__init__))
    parts.append(_markdown(inspect.getdoc(member) or ""))
    for method_name, method in _methods(member).items():
        call = method_name.replace("__call__", "")
        owner = name.rpartition(".")[2].lower()
        parts.append(_signature(f"{owner}.{call}".rstrip("."), method))
        parts.append(_markdown(inspect.getdoc(method) or ""))
    return parts


def _methods(member: Any) -> dict[str, Any]:
    """A class's public methods that have a docstring."""
    return {
        name: value
        for name, value in vars(member).items()
        if inspect.isfunction(value) and value.__doc__ and (name == "__call__" or not name.startswith("_"))
    }


def _signature(name: str, function: Any) -> str:
    """Without the arguments' types, which the docstring gives in words."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    bare = signature.replace(parameters=parameters, return_annotation=signature.empty)
    returned = dict.fromkeys(result.__name__ for result in _result_types(function))
    links = " or ".join(f"[`{result}`](#{result.lower()})" for result in returned)
    return f"`{name}{bare}`" + (f" → {links}" if links else "") + "\n"


def _result_types(member: Any) -> Iterator[type]:
    """The dataclasses that a function, or a class's methods, return."""
    for function in [member] if inspect.isfunction(member) else _methods(member).values():
        yield from _dataclasses_in(typing.get_type_hints(function).get("return"))


def _dataclasses_in(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, type) and is_dataclass(annotation):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _dataclasses_in(argument)


def _markdown(docstring: str) -> str:
    """Each item of a section such as Args becomes a bullet."""
    lines = []
    section = ""
    for line in docstring.splitlines():
        if heading := _SECTION.fullmatch(line):
            section = heading[1]
            lines += ["", "Returns:"] if section == "Returns" else [""]
        elif section != "Returns" and (item := re.fullmatch(r" {4}([\w, ]+): (.*)", line)):
            names = ", ".join(f"`{name}`" for name in item[1].split(", "))
            lines.append(f"- {names}: {item[2]}")
        else:
            lines.append(line.strip())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)) + "\n"
