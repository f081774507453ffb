"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import boostproper

ROOT = Path(boostproper.__file__).parent
LAYERS = [
    {"_migrations", "aliases", "atomic_write", "device_arrays", "optional_imports"},
    {"simd", "validation"},
    {"kernels", "plotting", "progress"},
    {"rules"},
    {"tasks"},
    {"data", "compute"},
    {"distributions", "traversal"},
    {"metrics"},
    {"calibration", "objectives"},
    {"cuda", "training"},
    {"xgboost", "lightgbm"},
    {"estimators"},
    {"dask", "diagnostics", "scoring", "datasets"},
    {"comparison"},
    {"benchmarking"},
    {"cli"},
    {"__main__"},
]
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for path in ROOT.rglob("*.py")
}


def build_import_graph():
    """Imports inside functions, and those for type checkers, count too."""
    graph = {}
    for module in TREES.keys() - {"__init__"}:
        names = set()
        for node in ast.walk(TREES[module]):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                paths = [f"{node.module}.{alias.name}" for alias in node.names]
                names |= {path if path.removeprefix("boostproper.") in TREES else node.module for path in paths}
        graph[module] = {name.removeprefix("boostproper.") for name in names if name.startswith("boostproper.")}
    return graph


def get_package(module):
    return module.partition(".")[0]


def get_layer_index(module):
    return next(index for index, packages in enumerate(LAYERS) if get_package(module) in packages)


def test_imports_have_no_cycle():
    assert len(list(TopologicalSorter(build_import_graph()).static_order())) > 50


def test_each_package_imports_only_from_earlier_layers():
    edges = [(module, target) for module, targets in build_import_graph().items() for target in targets]
    external = [edge for edge in edges if get_package(edge[0]) != get_package(edge[1])]
    assert [edge for edge in external if get_layer_index(edge[1]) >= get_layer_index(edge[0])] == []


def test_only_lazy_exports_and_migrations_import_dynamically():
    """The import graph, mypy and renaming tools cannot see such imports."""
    assert {name for name, tree in TREES.items() if "import_module" in ast.dump(tree)} == {
        "__init__",
        "_migrations",
        "dask",
    }


def test_test_directories_mirror_the_packages():
    directories = {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")}
    assert directories - {path.parent.name for path in ROOT.glob("*/__init__.py")} == {"integration"}
