"""The library names that the docs and the steps mention exist."""

import ast
import re
from pkgutil import resolve_name

import pytest

import sayso.local
from support.pages import DOC_PAGE_PATHS
from support.runs import REPOSITORY_ROOT

STEP_PATHS = sorted(REPOSITORY_ROOT.glob("steps/*.py"))
PAGE_PATHS = sorted({*DOC_PAGE_PATHS, REPOSITORY_ROOT / "steps/README.md"} - {REPOSITORY_ROOT / "CHANGELOG.md"})


def find_dotted_names(text):
    return re.findall(r"(?<![\w/.])sayso(?:\.\w+)+", text)


@pytest.mark.parametrize("path", [*PAGE_PATHS, *STEP_PATHS], ids=lambda path: str(path.relative_to(REPOSITORY_ROOT)))
def test_dotted_names_can_be_imported(path):
    text = path.read_text(encoding="utf-8")
    for name in find_dotted_names(ast.get_docstring(ast.parse(text)) if path.suffix == ".py" else text):
        assert resolve_name(name) is not None, name


@pytest.mark.parametrize("path", [path for path in STEP_PATHS if path.name[0].isdigit()], ids=lambda path: path.name)
def test_numbered_step_documents_its_input_output_and_algorithm(path):
    docstring = ast.get_docstring(ast.parse(path.read_bytes()))
    assert re.findall(r"^(Input|Output|Algorithm):", docstring, re.MULTILINE) == ["Input", "Output", "Algorithm"]
    assert find_dotted_names(docstring)


def test_every_name_of_the_local_api_is_documented():
    text = (REPOSITORY_ROOT / "docs/recipe-directories.md").read_text(encoding="utf-8")
    assert set(sayso.local.__all__) <= set(re.findall(r"`(\w+)", text))
