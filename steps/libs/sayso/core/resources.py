"""Paths of the built-in recipe (run.sh, conf/, steps/, utils/ and egs/), and the installation environment."""

import shlex
import sys
from pathlib import Path

SHARED_RECIPE_PATHS = ("run.sh", "path.sh", "steps", "utils")  # the same in every recipe
RECIPE_SPECIFIC_PATHS = ("conf", "local")


def get_builtin_recipe_directory() -> Path:
    package_directory = Path(__file__).resolve().parents[1]
    packaged_recipe = package_directory / "stock_recipe"  # present when installed from a wheel
    return packaged_recipe if packaged_recipe.is_dir() else package_directory.parents[2]


def find_example_recipes() -> dict[str, Path]:
    """Return the directory of each example recipe in egs/, by name."""
    return {
        local_directory.parent.name: local_directory.parent
        for local_directory in sorted(get_builtin_recipe_directory().glob("egs/*/local"))
    }


def list_recipe_files(recipe_directory: Path, entries: tuple[str, ...]) -> dict[str, Path]:
    """Return the files under `entries` of `recipe_directory`, by relative path. steps/libs/ is excluded."""
    paths = (
        path for entry in entries for path in (recipe_directory / entry, *sorted((recipe_directory / entry).rglob("*")))
    )
    files = {path.relative_to(recipe_directory).as_posix(): path for path in paths if path.is_file()}
    return {
        name: path
        for name, path in files.items()
        if not name.startswith("steps/libs/") and not _is_hidden_or_cached(name)
    }


def format_install_command(*packages: str) -> str:
    """Return the shell command that installs `packages` into the current environment."""
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])


def _is_hidden_or_cached(relative_path: str) -> bool:
    return any(component.startswith(".") or component == "__pycache__" for component in relative_path.split("/"))
