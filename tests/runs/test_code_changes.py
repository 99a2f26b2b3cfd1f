"""An artifact is recomputed when the code that computes it changes, and only then."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import sayso
from sayso.features import speech_detector
from sayso.recipe.cache import code_fingerprint
from sayso.recipe.stages import STAGE_MODULE_NAMES
from sayso.report import page
from sayso.scorers.registry import get_scorer_class
from support.runs import assert_same_scores

LIBRARY_DIRECTORY = Path(sayso.__file__).parent
NEGATE_SCORES = """

_original_score = {name}.score
{name}.score = lambda *args, **kwargs: -_original_score(*args, **kwargs)
"""
SOURCES = {
    "__init__.py": "",
    "root.py": """
import toy.plain as alias
from toy import (  # a comment (with parentheses)
    first,
    second,
)
from toy.nested import CONSTANT

def load():
    from .lazy import value
""",
    "nested/__init__.py": "from ..transitive import CONSTANT",
    "transitive.py": "import toy.root\nCONSTANT = 'weights.bin'",
    **dict.fromkeys(["plain.py", "first.py", "second.py", "lazy.py", "lazy.yaml", "weights.bin"], ""),
    **dict.fromkeys(["unused.py", "unused.bin"], ""),
}


def append_text(path, text):
    with open(path, "a", encoding="utf-8") as stream:
        stream.write(text)


def fingerprint_package(package_directory, module_name):
    """Return the fingerprint that a new process computes for `module_name` in `package_directory`."""
    program = f"import toy; from {code_fingerprint.__name__} import *; print(fingerprint_module({module_name!r}))"
    return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=package_directory.parent)


def test_fingerprint_covers_transitive_imports_and_data_files_but_not_the_location(tmp_path):
    package_directory = tmp_path / "toy"
    (package_directory / "nested").mkdir(parents=True)
    for name, source in SOURCES.items():
        (package_directory / name).write_text(source)
    previous = fingerprint_package(package_directory, "toy.root")
    assert fingerprint_package(shutil.copytree(package_directory, tmp_path / "moved/toy"), "toy.root") == previous
    for name in SOURCES.keys() - {"__init__.py"}:
        append_text(package_directory / name, "\nEDITED = 1\n")
        current = fingerprint_package(package_directory, "toy.root")
        assert (current == previous) == name.startswith("unused"), name
        previous = current


def test_import_scan_finds_every_library_import_that_the_parser_finds():
    for path in LIBRARY_DIRECTORY.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        scanned_names = set(code_fingerprint._find_imports(source, "sayso", frozenset(["sayso"])))
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("sayso"):
                assert all({node.module, f"{node.module}.{alias.name}"} & scanned_names for alias in node.names), path


def test_features_fingerprint_reads_the_speech_detector_weights(monkeypatch):
    read_paths = []
    monkeypatch.setattr(
        code_fingerprint, "_read_bytes", lambda path: read_paths.append(path) or Path(path).read_bytes()
    )
    monkeypatch.setattr(code_fingerprint, "_scan_module", code_fingerprint._scan_module.__wrapped__)
    code_fingerprint.fingerprint_module.__wrapped__(STAGE_MODULE_NAMES[1])
    assert str(speech_detector.BUILTIN_DETECTOR_PATH) in read_paths


def test_rerun_recomputes_scores_only_after_edit_to_their_scorer(finished_run, tmp_path):
    copy_directory = tmp_path / "libs/sayso"
    shutil.copytree(LIBRARY_DIRECTORY, copy_directory, ignore=shutil.ignore_patterns("starters", "__pycache__"))

    def edit_module(module_name, text):
        append_text(copy_directory / Path(sys.modules[module_name].__file__).relative_to(LIBRARY_DIRECTORY), text)

    original_scores, scorer = finished_run.read_scores(), get_scorer_class("gmm_hmm")
    environment = {"PYTHONPATH": str(copy_directory.parent)}
    edit_module(page.__name__, "\nEDITED = 1\n")
    edit_module(get_scorer_class("dtw").__module__, "\nEDITED = 1\n")
    assert "raw scores are up to date" in finished_run.run_subprocess(env=environment)

    edit_module(scorer.__module__, NEGATE_SCORES.format(name=scorer.__name__))
    assert "train: features are up to date" in finished_run.run_subprocess(env=environment)
    assert_same_scores(finished_run.read_scores(), {trial: -score for trial, score in original_scores.items()}, 1e-5)
