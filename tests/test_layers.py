"""The library's imports run one way, and a verdict imports only the runtime half."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sayso

RUNTIME_LAYERS = [
    "core",
    "io",
    "models",
    "features",
    "augmentation",
    "scorers",
    "fusion",
    "system",
    "decision",
    "bundle",
    "verifier",
    "service",
]
TRAINING_LAYERS = ["evaluation", "training", "corpus", "report", "recipe"]
LAYERS = [*RUNTIME_LAYERS, *TRAINING_LAYERS, "local", "run", "cli", "__main__"]
LIBRARY_DIRECTORY = Path(sayso.__file__).parent
FIXTURE_DIRECTORIES = sorted(path.parent for path in Path(__file__).parent.glob("fixtures/format_*/*/bundle"))
VERDICT_PROGRAM = """
import sys
import sayso

bundle_directory, store_directory, recording = sys.argv[1:]
verifier = sayso.Verifier(bundle_directory, store_directory)
assert verifier.verify("user", recording).score > -100
verifier.identify(recording)
print(*sys.modules)
"""


def list_imported_layers(node):
    """Yield each layer that the syntax tree `node` imports outside a function."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        names = [f"{prefix}{alias.name}".split(".") for alias in node.names]
        yield from (name[1] for name in names if name[0] == "sayso" and len(name) > 1 and name[1] in LAYERS)
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from list_imported_layers(child)


def test_modules_import_only_same_or_lower_layers():
    violations = []
    for path in set(LIBRARY_DIRECTORY.rglob("*.py")) - {LIBRARY_DIRECTORY / "__init__.py"}:
        layer = path.relative_to(LIBRARY_DIRECTORY).parts[0].removesuffix(".py")
        imported_layers = list_imported_layers(ast.parse(path.read_text(encoding="utf-8")))
        violations += [(path, imported) for imported in imported_layers if LAYERS.index(imported) > LAYERS.index(layer)]
    assert not violations


def list_training_modules(program, *arguments):
    """Run `program`, which prints its module names, and return those in the training half."""
    stdout = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)
    layers = {name: name.split(".")[1] for name in stdout.split() if name.startswith("sayso.")}
    assert "verifier" in layers.values()
    return [name for name, layer in layers.items() if layer in TRAINING_LAYERS]


@pytest.mark.parametrize("directory", FIXTURE_DIRECTORIES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_verdict_imports_no_training_code(directory, tmp_path):
    store_directory = shutil.copytree(directory / "store", tmp_path / "store")
    recording = directory / "audio/genuine.wav"
    assert not list_training_modules(VERDICT_PROGRAM, directory / "bundle", store_directory, recording)


def test_service_and_command_import_no_training_code():
    assert not list_training_modules("import sys, sayso.cli, sayso.service.server; print(*sys.modules)")
