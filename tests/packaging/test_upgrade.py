"""Recipe directories import only the stable modules, and `sayso upgrade` migrates those of earlier releases."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import sayso.local
from sayso.cli import upgrade_recipe
from sayso.core.resources import find_example_recipes
from support.deployment import run_cli
from support.runs import REPOSITORY_ROOT

RELEASES = json.loads(Path(upgrade_recipe.__file__).with_name("released_recipes.json").read_text())
RELEASED_TRAIN_UBM = '''#!/usr/bin/env python3
"""Train a text-independent world model. Leaves final.dubm."""

from sayso.recipe.single import step_parser, train_system
from sayso.script import run


def main() -> None:
    parser = step_parser(__doc__, "a data directory", "the folder for the model", system="gmm_ubm", lang=False)
    train_system(parser.parse_args())


if __name__ == "__main__":
    run(main)
'''
USER_PREPARE_SCRIPT = """#!/usr/bin/env python3
import sys
from sayso.corpus.utterance import (
    Utterance,
    file_entry as make_entry,
)
from sayso.script import run  # the user's comment


def main():
    from sayso.io.lexicon import fold, read_lexicon

    print(fold("Héllo"), Utterance.__name__, make_entry.__name__, read_lexicon.__name__)


run(main)
"""


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def recipe_directory(tmp_path):
    run_cli("init", tmp_path)
    return tmp_path


@pytest.mark.parametrize("example_name", [None, *sorted(find_example_recipes().keys() - {"starter"})])
def test_new_recipe_imports_only_stable_modules(example_name, tmp_path):
    run_cli("init", tmp_path, *(["--from", example_name] if example_name else []))
    scripts = [content for content in read_files(tmp_path).values() if content.startswith(b"#!/usr/bin/env python")]
    nodes = [node for script in scripts for node in ast.walk(ast.parse(script))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {module for module in modules if module.startswith("sayso")} == {"sayso.local", "sayso.run"}


def test_released_scripts_and_imports_have_current_counterparts():
    assert set(RELEASES["imports"].values()) <= set(sayso.local.__all__)
    assert all((REPOSITORY_ROOT / name).is_file() for name in RELEASES["files"].values())


def test_upgrade_replaces_unedited_scripts_and_restores_missing_ones(recipe_directory):
    (recipe_directory / "conf/gmm_hmm.yaml").write_text("extends: gmm_hmm  # edited\n")
    (recipe_directory / "local/notes.txt").write_text("from sayso.script import run\n")
    with open(recipe_directory / "run.sh", "a") as stream:
        stream.write("# edited\n")
    expected_files = read_files(recipe_directory)
    (recipe_directory / "steps/train_ubm.py").write_text(RELEASED_TRAIN_UBM)
    (recipe_directory / "utils/score.py").unlink()
    (recipe_directory / ".bin/python").write_text("#!/bin/sh\nexec /removed/python3.10\n")
    run_cli("upgrade", recipe_directory)
    assert read_files(recipe_directory) == expected_files


def test_upgrade_migrates_the_imports_of_a_user_script_once(recipe_directory):
    path = recipe_directory / "local/prepare_mine.py"
    path.write_text(USER_PREPARE_SCRIPT)
    run_cli("upgrade", recipe_directory)
    stdout = subprocess.check_output([sys.executable, path], encoding="utf-8")
    assert stdout == "héllo Utterance make_wav_scp_entry read_lexicon\n"
    assert "# the user's comment" in path.read_text()
    assert path.with_suffix(".py.orig").read_text() == USER_PREPARE_SCRIPT
    upgraded_files = read_files(recipe_directory)
    run_cli("upgrade", recipe_directory)
    assert read_files(recipe_directory) == upgraded_files


def test_upgrade_backs_up_and_reports_scripts_that_import_removed_names(recipe_directory):
    step_path, local_path = recipe_directory / "steps/train_ubm.py", recipe_directory / "local/mine.py"
    launcher = step_path.read_text()
    step_path.write_text(RELEASED_TRAIN_UBM + "# edited\n")
    step_path.with_suffix(".py.orig").write_text("an earlier backup")
    local_path.write_text("from sayso.gmm.em import accumulate\n")
    stderr = run_cli("upgrade", recipe_directory).stderr
    assert step_path.read_text() == launcher
    assert step_path.with_suffix(".py.orig").read_text() == "an earlier backup"
    assert step_path.with_suffix(".py.orig.1").read_text() == RELEASED_TRAIN_UBM + "# edited\n"
    assert local_path.read_text() == "from sayso.gmm.em import accumulate\n"
    assert "train_ubm.py.orig.1" in stderr and "mine.py imports sayso.gmm.em.accumulate" in stderr


def test_upgrade_refuses_a_clone_and_an_unrelated_directory(tmp_path):
    assert "run.sh or steps/ is missing" in run_cli("upgrade", tmp_path, expected_status=2).stderr
    (tmp_path / "run.sh").touch()
    (tmp_path / "steps/libs/sayso").mkdir(parents=True)
    assert "this is a clone" in run_cli("upgrade", tmp_path, expected_status=2).stderr
    assert read_files(tmp_path) == {"run.sh": b""}
