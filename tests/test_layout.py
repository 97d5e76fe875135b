import ast
from pathlib import Path

import elsewhere as ew

# As in docs/architecture.md, top first.
LAYERS = [
    "cli",
    "estimators",
    "experiments",
    "api",
    "scoring",
    "sources",
    "report",
    "study",
    "checks",
    "model",
    "learners",
    "methods",
    "networks",
    "penalties",
    "benchmarks",
    "features",
    "data",
    "io",
    "tensors",
    "core",
]


def test_imports_point_down():
    package = Path(ew.__file__).parent
    for path in set(package.rglob("*.py")) - set(package.glob("__*__.py")):
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "elsewhere":
                used = (
                    [node.module.split(".")[1]] if "." in node.module else [name.name for name in node.names]
                )
                assert set(used) <= set(LAYERS[LAYERS.index(layer) :]), f"{path} imports {used}"


def test_every_public_name_resolves():
    assert all(getattr(ew, name).__doc__ for name in ew.__all__)
