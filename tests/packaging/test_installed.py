"""Tests of an installed sayso. Its dependencies come from the test environment, so nothing is downloaded."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from sayso import __version__
from support.runs import REPOSITORY_ROOT, TINY_SETTINGS

EXAMPLES = sorted(path.parent.name for path in REPOSITORY_ROOT.glob("egs/*/local"))
SOURCES = ["LICENSE", "README.md", "pyproject.toml", "hatch_build.py", ".gitignore", "run.sh", "path.sh"]
# No variable refers to the checkout, or to a Python that has sayso.
ISOLATED_ENVIRONMENT = {"PATH": os.defpath, "HOME": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
SMALL_CORPUS_FLAGS = [
    "--train-speakers",
    "8",
    "--dev-speakers",
    "4",
    "--eval-speakers",
    "0",
    "--phrases",
    "2",
    "--rate",
    "8000",
]


def run_command(*command, cwd=None, **env):
    env = ISOLATED_ENVIRONMENT | {"PYTHONWARNINGS": os.environ["PYTHONWARNINGS"]} | env
    process = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def list_files(directory):
    files = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {str(path) for path in files if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """Return a copy of the project that also contains the output files of a run."""
    checkout_directory = tmp_path_factory.mktemp("checkout")
    for name in filter(lambda name: (REPOSITORY_ROOT / name).exists(), SOURCES):
        shutil.copy(REPOSITORY_ROOT / name, checkout_directory)
    for name in ("conf", "local", "steps", "utils", "egs"):
        ignore_outputs = shutil.ignore_patterns("__pycache__", *(["data", "exp", "downloads"] if name == "egs" else []))
        shutil.copytree(REPOSITORY_ROOT / name, checkout_directory / name, symlinks=True, ignore=ignore_outputs)
    for generated_file in ("egs/custom/exp/generated", "data/generated", "steps/__pycache__/generated.pyc"):
        (checkout_directory / generated_file).parent.mkdir()
        (checkout_directory / generated_file).touch()
    return checkout_directory


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    """Return a wheel that was built from the source archive, as `python -m build` does."""
    dist = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", dist, cwd=checkout)
    run_command("tar", "xf", *dist.glob("*.tar.gz"), cwd=dist)
    run_command(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", dist, cwd=dist / f"sayso-{__version__}"
    )
    return next(dist.glob("*.whl"))


def install_package(source, directory):
    """Install `source` into a new environment in `directory`, and return the path of its `sayso` command."""
    venv.create(directory, symlinks=True)
    (packages,) = directory.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline_flags = [
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        "--no-cache-dir",
        "--no-compile",
    ]
    run_command(directory / "bin" / "python", "-m", "pip", "install", *offline_flags, source)
    return directory / "bin" / "sayso"


@pytest.fixture(scope="module")
def sayso_command(wheel, tmp_path_factory):
    return install_package(wheel, tmp_path_factory.mktemp("an env"))


def test_wheel_contains_the_library_once_and_no_outputs(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {"sayso/py.typed", "sayso/report/templates/report.html", "sayso/stock_recipe/conf/gmm_hmm.yaml"} <= set(
        names
    )
    assert any(name.endswith("licenses/LICENSE") for name in names)
    assert [name for name in names if re.search(r"generated|steps/libs|egs/\w+/(steps|utils)", name)] == []


def test_a_new_recipe_runs_from_corpus_to_bundle(sayso_command, tmp_path):
    run_command(sayso_command, "init", "my recipe", cwd=tmp_path)
    system_flags = ["--system", "gmm_hmm", "--nj", "1", "--opt", *TINY_SETTINGS["gmm_hmm"]]
    run_command("my recipe/run.sh", *system_flags, "--", *SMALL_CORPUS_FLAGS, cwd=tmp_path)
    recipe = tmp_path / "my recipe"
    assert (recipe / "exp" / "gmm_hmm" / "report.html").is_file() and not (recipe / ".venv").exists()
    shell_commands = ". ./path.sh && utils/validate_data_dir.sh data/train && sayso export exp/gmm_hmm bundle"
    library = run_command(
        "bash", "-c", f"{shell_commands} && python -c 'import sayso; print(sayso.__file__)'", cwd=recipe
    )
    assert str(sayso_command.parents[1]) in library and (recipe / "bundle" / "bundle.json").is_file()


@pytest.mark.parametrize("name", EXAMPLES)
def test_init_copies_each_example_recipe(sayso_command, tmp_path, name):
    run_command(sayso_command, "init", "--from", name, tmp_path)
    assert list_files(tmp_path / "local") == list_files(REPOSITORY_ROOT / "egs" / name / "local")
    assert (tmp_path / "conf" / "default.yaml").read_text() == (
        REPOSITORY_ROOT / "egs" / name / "conf/default.yaml"
    ).read_text()
    assert "--corpus" in run_command(tmp_path / "local" / "prepare.sh", "--help")


def test_git_url_and_wheel_install_the_same_files(checkout, sayso_command, tmp_path):
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm test"
    run_command("bash", "-c", commit, cwd=checkout)
    from_git = install_package(f"git+{checkout.as_uri()}", tmp_path / "env")
    git_package, wheel_package = (
        next(command.parents[1].glob("lib/*/site-packages/sayso")) for command in (from_git, sayso_command)
    )
    assert list_files(git_package) == list_files(wheel_package)
    run_command(from_git, "init", tmp_path / "recipe")
    assert "--stop-stage" in run_command(tmp_path / "recipe" / "run.sh", "--help")
