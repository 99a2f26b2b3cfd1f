"""Runs each page's examples in a separate recipe directory that contains a finished small demo."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache

import pytest
import yaml

from sayso.cli.new_recipe import create_recipe
from sayso.core.config import Config
from support.pages import DOC_PAGE_PATHS, build_example_script, extract_examples
from support.runs import REPOSITORY_ROOT, TINY_CORPUS_SIZE, TINY_SETTINGS

ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith(("SAYSO_", "PYTHONDONT"))}
DEMO_SIZE = ("train_speakers", "dev_speakers", "eval_speakers", "phrases", "enrollment", "tests_per_model", "seconds")
TOOL = re.compile(r"sayso|(\./|egs/\w+/)?(run\.sh|(steps|utils|local|tests/benchmarks)/\w+\.(py|sh|pl))")


def run_bash(script, directory):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(["bash", "-c", script], cwd=directory, env=ENVIRONMENT, **options)


def shrink_recipe(recipe):
    """Edit the directory `recipe` so that the documented commands use a small corpus and small models."""
    size = " ".join(f"--{name.replace('_', '-')} {getattr(TINY_CORPUS_SIZE, name)}" for name in DEMO_SIZE)
    prepare = recipe / "local" / "prepare.sh"
    prepare.write_text(prepare.read_text().replace('"$@"', f'{size} "$@"'))
    for system, options in TINY_SETTINGS.items():
        config = Config({"extends": system})
        for option in options:
            config.apply_override(option)
        (recipe / "conf" / f"{system}.yaml").write_text(yaml.safe_dump(config.values))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Return the recipe directory and a copy to restore it from. An experiment is current only at its original path."""
    recipe = tmp_path_factory.mktemp("docs") / "recipe"
    create_recipe(recipe)
    shrink_recipe(recipe)
    process = run_bash("./run.sh --nj 1 --system text_dependent && ./run.sh --nj 1 --system gmm_hmm", recipe)
    assert process.returncode == 0, process.stdout
    return recipe, shutil.copytree(recipe, tmp_path_factory.mktemp("untouched") / "recipe")


@pytest.fixture
def recipe(demo):
    shutil.rmtree(demo[0].parent)
    return shutil.copytree(demo[1], demo[0])


@pytest.mark.parametrize(
    "page",
    [page for page in DOC_PAGE_PATHS if any(example.is_runnable for example in extract_examples(page.read_text()))],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, recipe):
    process = run_bash(build_example_script(page.read_text()), recipe)
    assert process.returncode == 0, process.stdout[-3000:]


@cache
def read_help_text(*command):
    environment = {**ENVIRONMENT, "SAYSO_VENV": sys.prefix, "PYTHONPATH": str(REPOSITORY_ROOT / "steps" / "libs")}
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), environment["PATH"]])
    program = [sys.executable, "-m", "sayso"] if command[0] == "sayso" else [REPOSITORY_ROOT / command[0]]
    return subprocess.check_output([*program, *command[1:], "--help"], env=environment, text=True)


def find_unknown_flags(example):
    for words in example.parse_commands():
        if TOOL.fullmatch(words[0]):
            tool = words[:2] if words[0] == "sayso" else ["run.sh" if words[0].endswith("run.sh") else words[0]]
            tool_arguments = words[: words.index("--")] if "--" in words else words  # the rest are local/prepare.sh's
            flags = {word.split("=")[0] for word in tool_arguments if word.startswith("--")}
            yield from sorted(flags - set(re.findall(r"--[\w-]+", read_help_text(*tool))))


@pytest.mark.parametrize("page", DOC_PAGE_PATHS, ids=lambda page: page.name)
def test_examples_that_cannot_run_use_real_tools_and_flags(page):
    for example in extract_examples(page.read_text()):
        if example.is_python:
            compile(example.code, f"{page}:{example.line_number}", "exec")
        elif not example.is_runnable:
            assert list(find_unknown_flags(example)) == [], f"{page}:{example.line_number}"


@pytest.mark.parametrize(
    ("block", "is_valid"),
    [
        ("sh\ntrue && true", True),
        ("sh\nfalse\ntrue", False),
        ("bash\nfalse && true\ntrue", False),
        ("python\nx = 1\n```\n```python\nassert x == 1", True),
        ("python\nraise ValueError", False),
        ("sh\n# needs a cluster\nfalse", True),
    ],
)
def test_example_script_fails_on_a_broken_example(block, is_valid, tmp_path):
    create_recipe(tmp_path)
    assert (run_bash(build_example_script(f"```{block}\n```\n"), tmp_path).returncode == 0) == is_valid


def test_find_unknown_flags_reports_a_misspelled_flag():
    (example,) = extract_examples("```sh\n# needs audio\nX=1 sayso verify --json --usr me a.wav\n```\n")
    assert list(find_unknown_flags(example)) == ["--usr"]
