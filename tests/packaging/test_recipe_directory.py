"""`sayso init`, and the environment that path.sh makes in a clone."""

import shutil
import subprocess

import pytest

from support.deployment import run_cli
from support.runs import REPOSITORY_ROOT

# A stub of Python and pip. It logs its arguments, and as `-m venv` copies itself into the new environment.
STUB_PYTHON = """#!/bin/sh
echo "$*" >>"$CALLS"
case "$1 $2" in
  "-c "*) echo "{version} {path}" ;;
  "-m venv") rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python"; echo "version = {version}.1" >"$4/pyvenv.cfg" ;;
  "-m pip") [ -z "$OFFLINE" ] ;;
  "-m sayso.run") echo {version} ;;
esac
"""
FAILING_SHIM = "#!/bin/sh\necho 'pyenv: command not found' >&2; exit 127\n"
UTILITIES = ("bash", "cat", "cp", "dirname", "grep", "head", "mkdir", "rm", "sed", "touch")


def test_init_preserves_existing_files_and_suggests_a_recipe(tmp_path):
    (tmp_path / "run.sh").write_text("mine")
    assert "not an empty directory" in run_cli("init", tmp_path, expected_status=2).stderr
    assert "Did you mean reddots?" in run_cli("init", "--from", "redots", tmp_path / "new", expected_status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def write_python(path, version):
    """Write a stub interpreter of `version`, or a failing pyenv shim if `version` is None."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(STUB_PYTHON.format(version=version, path=path) if version else FAILING_SHIM)
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def clone(tmp_path):
    """Return a clone. PATH will hold `shims` and `bin`, where python3 is 3.15 and python3.14 exists."""
    directory = tmp_path / "a clone"
    for name in ("utils", "steps/libs/sayso", "egs/example"):
        (directory / name).mkdir(parents=True)
    for name in ("run.sh", "path.sh", "pyproject.toml", ".python-version", "utils/make_venv.sh"):
        shutil.copy2(REPOSITORY_ROOT / name, directory / name)
    for name in ("run.sh", "path.sh", "steps", "utils"):
        (directory / "egs/example" / name).symlink_to(f"../../{name}")
    write_python(tmp_path / "bin/python3", "3.15")
    write_python(tmp_path / "bin/python3.14", "3.14")
    for name in UTILITIES:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return directory


def run_script(clone, *flags, expected_status=0, script="run.sh", **env):
    """Run `script` from outside the clone. Its stdout is the version of the interpreter that ran the recipe."""
    home = clone.parent
    (home / "calls").write_text("")
    env = {"PATH": f"{home}/shims:{home}/bin", "HOME": str(home), "CALLS": str(home / "calls"), **env}
    process = subprocess.run([clone / script, *flags], cwd=home, env=env, capture_output=True, text=True)
    assert process.returncode == expected_status and bool(process.stdout) == (expected_status == 0), process.stderr
    return process


def list_pip_targets(clone, *flags, **options):
    """Run run.sh with `flags`, and return the requirement that each pip call installs."""
    run_script(clone, *flags, **options)
    calls = (clone.parent / "calls").read_text().splitlines()
    return [line.split()[-1] for line in calls if line.startswith("-m pip")]


@pytest.mark.parametrize("script", ["run.sh", "egs/example/run.sh"])
@pytest.mark.parametrize(
    "location", ["bin/python3.14", "shims/python3", "bin/python", ".pyenv/versions/3.14.2/bin/python3"]
)
def test_the_pinned_version_is_found_despite_a_failing_shim(clone, tmp_path, script, location):
    (tmp_path / "bin/python3.14").unlink()
    write_python(tmp_path / "shims/python3.14", None)
    write_python(tmp_path / location, "3.14")
    assert run_script(clone, script=script).stdout == "3.14\n"


def test_a_missing_python_is_explained_and_the_environment_is_kept(clone, tmp_path):
    run_script(clone)
    (clone / ".python-version").write_text("3.16\r\n")
    stderr = run_script(clone, expected_status=1).stderr
    assert "`pyenv install 3.16`" in stderr and "Set PYTHON" in stderr and (clone / ".venv/bin/python").exists()
    write_python(tmp_path / "bin/python3.16", "3.16")
    assert run_script(clone).stdout == "3.16\n"


def test_the_python_variable_overrides_the_pinned_version_until_it_is_set_again(clone):
    assert run_script(clone).stdout == "3.14\n"
    assert run_script(clone, PYTHON="bin/python3").stdout == "3.15\n"
    assert run_script(clone).stdout == "3.15\n"
    assert list_pip_targets(clone, PYTHON="python3") == []
    assert run_script(clone, PYTHON="python3.14").stdout == "3.14\n"


@pytest.mark.parametrize("version", ["3.9", "3.13", None])
def test_an_unusable_python_variable_is_refused(clone, tmp_path, version):
    python = write_python(tmp_path / "other/python", version)
    assert (
        f"PYTHON={python} is not a working Python 3.14 or later"
        in run_script(clone, expected_status=1, PYTHON=python).stderr
    )


@pytest.mark.parametrize("env", [{}, {"PYTHON": "python3.14"}])
def test_an_environment_of_an_unsupported_python_is_rebuilt(clone, env):
    run_script(clone, **env)
    write_python(clone / ".venv/bin/python", "3.11")
    (clone / ".venv/pyvenv.cfg").write_text("version = 3.11.7\n")
    assert run_script(clone).stdout == "3.14\n"


def test_a_clone_installs_once_and_again_after_a_failure_or_a_move(clone):
    assert list_pip_targets(clone, expected_status=1, OFFLINE="yes") == ["."]
    assert list_pip_targets(clone) == ["."]
    assert list_pip_targets(clone) == []
    assert list_pip_targets(clone.rename(clone.with_name("moved"))) == ["."]


def test_flags_select_the_extras_to_install(clone):
    assert list_pip_targets(clone, "--cmd", "local") == ["."]
    assert list_pip_targets(clone, "--embedding-model", "net.onnx") == [".[onnx]"]
    assert list_pip_targets(clone, "--embedding-model=net.onnx") == []
    assert list_pip_targets(clone, "--cmd", "slurm", SAYSO_EXTRAS="test") == [".[test,cluster]"]
