"""The package's layers, as docs/architecture.md lists them."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import elsewhere as ew

PACKAGE = Path(ew.__file__).parent
LAYERS = [  # top first
    *("cli", "estimators", "experiments", "api", "scoring", "sources", "report"),
    *("study", "study.execution", "checks", "model", "monitoring", "stages"),
    *(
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
    ),
]
WITH_PYTORCH = (
    "experiments",
    "learners.neural",
    "methods",
    "networks",
    "penalties",
    "features.language",
    "features.vision",
    "features.waveforms",
    "tensors",
)


def name_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*__.py"))}


def imports(node):
    """The full names of all that is imported when the code runs, in functions too."""
    if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def innermost(name, among):
    return max((each for each in among if f"{name}.".startswith(f"{each}.")), key=len, default=None)


IMPORTS = {name: set(imports(ast.parse(path.read_text("utf-8")))) for name, path in MODULES.items()}
OWN = {
    name: {
        innermost(each.removeprefix("elsewhere."), MODULES) for each in used if each.startswith("elsewhere.")
    }
    for name, used in IMPORTS.items()
}


def test_imports_point_down():
    for name, used in OWN.items():
        allowed = LAYERS[LAYERS.index(innermost(name, LAYERS)) :]
        assert [each for each in used if innermost(each, LAYERS) not in allowed] == [], name


def test_no_modules_import_each_other():
    assert set(TopologicalSorter(OWN).static_order()) == set(MODULES)


def test_pytorch_stays_in_its_rooms():
    users = [name for name, used in IMPORTS.items() if any(innermost(each, ["torch"]) for each in used)]
    assert "methods.erm" in users
    assert [name for name in users if not innermost(name, WITH_PYTORCH)] == []


def test_a_study_knows_no_method_and_no_network():
    for name in filter(lambda name: innermost(name, ["study"]), OWN):
        assert not [
            each for each in OWN[name] if innermost(each, ["methods", "networks", "learners.neural"])
        ], name


def test_every_public_name_resolves():
    assert all(getattr(ew, name).__doc__ for name in ew.__all__)
