"""The package's layers and names, as docs/architecture.md describes them."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import elsewhere as ew

PACKAGE = Path(ew.__file__).parent
LAYERS = [  # top first
    *("cli", "estimators", "api", "research", "report", "study", "checks", "model"),
    *("neural", "learners", "features", "data", "targets", "core"),
]
WITH_PYTORCH = (
    "research",
    "neural",
    "features.backbones",
    "core.devices",
    "core.loaders",
    "core.torch_modules",
)


def name_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


def imports(nodes):
    """The full names of all that these statements import."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def innermost(name, among):
    return max((each for each in among if f"{name}.".startswith(f"{each}.")), key=len, default=None)


PATHS = set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*__.py"))
MODULES = {name_of(path): ast.parse(path.read_text("utf-8")) for path in PATHS}
# Imports inside functions count, and so do those for type checking.
OWN = {
    name: {
        innermost(each.removeprefix("elsewhere."), MODULES)
        for each in imports(ast.walk(module))
        if each.startswith("elsewhere.")
    }
    for name, module in MODULES.items()
}


def test_imports_point_down():
    for name, used in OWN.items():
        allowed = LAYERS[LAYERS.index(innermost(name, LAYERS)) :]
        assert [each for each in used if innermost(each, LAYERS) not in allowed] == [], name


def test_no_modules_import_each_other():
    assert set(TopologicalSorter(OWN).static_order()) == set(MODULES)


def test_only_the_marked_parts_import_pytorch_when_they_are_imported():
    users = [
        name
        for name, module in MODULES.items()
        if any(innermost(each, ["torch"]) for each in imports(module.body))
    ]
    assert "neural.trainer" in users
    assert [name for name in users if not innermost(name, WITH_PYTORCH)] == []


def test_no_two_classes_and_no_two_files_share_a_name():
    nodes = (node for module in MODULES.values() for node in ast.walk(module))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    names.update(path.name for path in PATHS if path.name != "__init__.py")
    assert [name for name, count in names.items() if count > 1] == []


def test_every_public_name_resolves():
    assert all(getattr(ew, name).__doc__ for name in ew.__all__)
