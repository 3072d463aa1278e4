import ast

from helpers import ROOT

# As docs/architecture.md lists them.
ORDER = [
    "cli",
    "recipes",
    "engine",
    "report",
    "inference",
    "checkpoint",
    "evaluation",
    "methods",
    "modeling",
    "data",
    "layers",
]


def test_imports_run_one_way():
    edges = {
        (package, (node.module or node.names[0].name).partition(".")[0])
        for package in ORDER
        for file in (ROOT / "daod" / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.level == len(file.relative_to(ROOT / "daod").parts)
    }
    assert {("cli", "engine"), ("modeling", "layers")} <= edges
    assert ("modeling", "data") not in edges
    assert [(own, used) for own, used in edges if used in ORDER[: ORDER.index(own)]] == []
