"""The layout and import rules of docs/architecture.md."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

import ketfit

ROOT = Path(__file__).parents[1]
SOURCE = Path(ketfit.__file__).parent
FAMILIES = ("reservoir", "loading", "markov", "sampling", "neuron")
# A package may import only those of later layers.
LAYERS = [
    ("cli",),
    ("experiments",),
    ("report",),
    ("studies",),
    ("files",),
    FAMILIES,
    ("hardware", "evaluation"),
    ("_core",),
]
MAX_MODULES_PER_DIRECTORY = 15


def get_module_name(path):
    return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


TREES = {get_module_name(path): ast.parse(path.read_text("utf-8")) for path in SOURCE.rglob("*.py")}


def resolve_import(module, name):
    """Return the module that defines ``name``, following the re-exports of packages."""
    if f"{module}.{name}" in TREES:
        return f"{module}.{name}"
    for node in TREES[module].body if module in TREES else []:
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return resolve_import(node.module, name) if node.module in TREES else module
    return module


def list_imports(tree):
    """Yield every imported module, whether the import is eager, lazy or inside a function."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            yield from (resolve_import(node.module, alias.name) for alias in node.names)


# The root package only exports names lazily. Others import it for its version and its exports.
IMPORTS = {
    module: set(list_imports(tree)) - {"ketfit"}
    for module, tree in TREES.items()
    if module not in ("ketfit", "ketfit.__main__")
}


def list_transitive_imports(module):
    visited = set()
    pending = [module]
    while pending:
        new_modules = IMPORTS.get(pending.pop(), set()) - visited
        visited |= new_modules
        pending += new_modules
    return visited


def test_imports_run_down_the_layers():
    depths = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}
    violations = [
        f"{module} imports {imported}"
        for module, imports in IMPORTS.items()
        for imported in imports & TREES.keys()
        if (source := module.split(".")[1]) != (target := imported.split(".")[1])
        and depths[target] <= depths[source]
    ]
    assert sorted(violations) == []


def test_imports_have_no_cycle():
    order = list(TopologicalSorter(IMPORTS).static_order())  # raises CycleError with the cycle
    assert set(order) >= IMPORTS.keys()


@pytest.mark.parametrize("family", FAMILIES)
def test_core_imports_no_estimator_qiskit_or_scikit_learn(family):
    core = f"ketfit.{family}.core"
    violations = [
        f"{module} depends on {imported}"
        for module in IMPORTS
        if module.startswith(core)
        for imported in list_transitive_imports(module)
        if imported.startswith(("sklearn", "qiskit"))
        or (imported.startswith(f"ketfit.{family}") and not imported.startswith(core))
    ]
    assert sorted(violations) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_family_has_the_standard_parts(family):
    parts = {"comparison", "estimators", "core", "baselines"}
    if family != "sampling":  # quantum-inspired sampling runs on no device
        parts.add("circuits")
    assert {f"ketfit.{family}.{part}" for part in parts} <= TREES.keys()


def test_only_simd_emits_llvm_ir():
    modules = [name for name, imports in IMPORTS.items() if "llvmlite" in imports]
    assert modules == ["ketfit._core.simd"]


def test_no_module_shares_a_name_with_a_public_function():
    for package in (*FAMILIES, "hardware", "studies"):
        module = import_module(f"ketfit.{package}")
        functions = {name for name in module.__all__ if callable(getattr(module, name))}
        assert not {f"ketfit.{package}.{name}" for name in functions} & TREES.keys()


def test_directories_are_small():
    paths = [
        path for name in ("src", "tests", "benchmarks") for path in (ROOT / name).rglob("*.py")
    ]
    counts = Counter(path.parent for path in paths if path.name != "__init__.py")
    assert {path: n for path, n in counts.items() if n > MAX_MODULES_PER_DIRECTORY} == {}


def test_tests_and_benchmarks_mirror_the_source():
    for name in ("tests", "benchmarks"):
        directories = {path.parent.relative_to(ROOT / name) for path in (ROOT / name).rglob("*.py")}
        # Each of these benchmarks is one program in several modules.
        programs = {Path("reservoir/forecasting"), Path("reservoir/feature_map")}
        for directory in directories - {Path("harness"), *programs}:
            assert (SOURCE / directory).is_dir() or (SOURCE / f"{directory}.py").exists(), directory


@pytest.mark.parametrize(
    ("statement", "libraries"),
    [
        ("import ketfit", ("numpy", "numba", "sklearn")),
        (
            "import ketfit; [getattr(ketfit, name) for name in ketfit.__all__];"
            "[getattr(ketfit, name)().get_params() for name in ketfit.__all__"
            " if name[0].isupper() and name not in ('SQMatrix', 'SQVector', 'QuantumNeuron',"
            " 'SequenceClassifier')]",
            ("qiskit", "torch", "matplotlib", "distributed"),
        ),
    ],
)
def test_heavy_libraries_are_imported_on_demand(statement, libraries):
    program = f"import sys; {statement}; print(*[n for n in {libraries} if n in sys.modules])"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.stdout.split(), process.stderr) == ([], "")
