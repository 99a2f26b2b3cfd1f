"""`sayso init`: a recipe directory that depends only on `sayso.run` and `sayso.local`, so it survives upgrades."""

import ast
import shlex
import sys
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory, path_exists
from sayso.core.resources import (
    RECIPE_SPECIFIC_PATHS,
    SHARED_RECIPE_PATHS,
    find_example_recipes,
    get_builtin_recipe_directory,
    list_recipe_files,
)
from sayso.core.script import format_suggestion
from sayso.io.atomic import write_atomically, write_text

GITIGNORE_TEXT = "/.bin/\n/data/\n/downloads/\n/exp/\n__pycache__/\n"
_PYTHON_SHEBANG = b"#!/usr/bin/env python3\n"
_LAUNCHER_DOCSTRING = '''"""{summary}

This runs {name} of the installed sayso. steps/README.md says where its source is.
"""
'''
_STAGE_LAUNCHER = """
from sayso.run import Stage

run = Stage({number})

if __name__ == "__main__":
    run.main(__doc__)
"""
_SCRIPT_LAUNCHER = """
from sayso.run import run_script

if __name__ == "__main__":
    run_script("{name}")
"""


def create_recipe(recipe_directory: Path, example_name: str | None = None) -> None:
    """Write the demo recipe, or egs/`example_name`, to `recipe_directory`, which must be new or empty."""
    source_paths = list_recipe_files(
        get_builtin_recipe_directory(), ("conf",) if example_name else RECIPE_SPECIFIC_PATHS
    )
    if example_name:
        source_paths |= list_recipe_files(_find_example(example_name), ("README.md", *RECIPE_SPECIFIC_PATHS))
    if path_exists(recipe_directory) and (
        not is_directory(recipe_directory) or any(path.name != ".git" for path in recipe_directory.iterdir())
    ):
        raise SaysoError(
            f"{recipe_directory}: the path exists and is not an empty directory. "
            "Choose a new path, or run `sayso upgrade` on an existing recipe."
        )
    contents = build_shared_files() | {name: path.read_bytes() for name, path in source_paths.items()}
    for name, content in contents.items():
        write_recipe_file(recipe_directory / name, content)
    write_text(recipe_directory / ".gitignore", GITIGNORE_TEXT)
    write_interpreter_wrappers(recipe_directory)


def build_shared_files() -> dict[str, bytes]:
    """Return run.sh, path.sh, steps/ and utils/ by relative path. Each Python script is replaced by its launcher."""
    source_paths = list_recipe_files(get_builtin_recipe_directory(), SHARED_RECIPE_PATHS)
    contents = {name: path.read_bytes() for name, path in source_paths.items()}
    return contents | {name: _build_launcher(name, code) for name, code in contents.items() if is_python_script(code)}


def is_python_script(content: bytes) -> bool:
    """Return whether `content` starts with the Python shebang. Kaldi's .sh and .pl names are Python scripts too."""
    return content.startswith(_PYTHON_SHEBANG)


def write_interpreter_wrappers(recipe_directory: Path) -> None:
    """Write .bin/, which path.sh puts first on PATH, for the running interpreter.

    These are not symbolic links, because Python finds its virtual environment from its own path.
    """
    python = shlex.quote(sys.executable)
    for name, command in (("python", python), ("python3", python), ("sayso", f"{python} -m sayso")):
        wrapper = f'#!/bin/sh\nexec {command} "$@"\n'
        write_recipe_file(recipe_directory / ".bin" / name, wrapper.encode(errors="surrogateescape"))


def write_recipe_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`, and make a script executable: not every installer keeps a wheel's file modes."""
    with write_atomically(path) as stream:
        stream.write(content)
    if content.startswith(b"#!"):
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)


def _build_launcher(name: str, source: bytes) -> bytes:
    """Return a script that runs the installed script `name`, whose code is `source`."""
    summary = (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
    stage_number = Path(name).name.partition("_")[0]
    template = _LAUNCHER_DOCSTRING + (_STAGE_LAUNCHER if stage_number.isdigit() else _SCRIPT_LAUNCHER)
    return _PYTHON_SHEBANG + template.format(summary=summary, name=name, number=stage_number).encode()


def _find_example(name: str) -> Path:
    """Return the directory of egs/`name`. Raise SaysoError if there is none."""
    directories, name = find_example_recipes(), name.removeprefix("egs/").rstrip("/")
    if name not in directories:
        hint = format_suggestion(name, list(directories))
        raise SaysoError(f"--from {name}: there is no such recipe.{hint} The recipes are {', '.join(directories)}.")
    return directories[name]
