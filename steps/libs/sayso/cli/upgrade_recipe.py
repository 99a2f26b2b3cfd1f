"""`sayso upgrade`: update a recipe directory that an earlier `sayso init` made, and keep what its user wrote.

released_recipes.json describes the scripts of earlier releases. Its `files` gives the built-in script for the checksum
of each one, `imports` the name in `sayso.local` for each name that local/ imported, and `replacements` other code that
no longer runs.
"""

import ast
import hashlib
import logging
import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from pkgutil import resolve_name

from sayso.cli.new_recipe import build_shared_files, is_python_script, write_interpreter_wrappers, write_recipe_file
from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory, is_file, path_exists
from sayso.core.resources import SHARED_RECIPE_PATHS, get_builtin_recipe_directory, list_recipe_files
from sayso.io.atomic import read_json

log = logging.getLogger("sayso")


@dataclass(frozen=True)
class ReleasedRecipes:
    """The content of released_recipes.json."""

    script_by_checksum: dict[str, str]
    local_name_by_import: dict[str, str]
    replacements: dict[str, str]


def upgrade_recipe(recipe_directory: Path) -> None:
    """Update the scripts in `recipe_directory`. conf/, data/ and exp/ are not touched.

    An unedited script is replaced. An edited or added one has its imports migrated, and a backup is saved beside it.
    """
    if not is_file(recipe_directory / "run.sh") or not is_directory(recipe_directory / "steps"):
        raise SaysoError(f"{recipe_directory}: run.sh or steps/ is missing. Give a directory that `sayso init` made.")
    if is_directory(recipe_directory / "steps/libs/sayso"):
        raise SaysoError(f"{recipe_directory}: steps/ contains the library, so this is a clone. Update it with git.")
    stored = read_json(Path(__file__).with_name("released_recipes.json"))
    releases = ReleasedRecipes(stored["files"], stored["imports"], stored["replacements"])
    shared_contents = build_shared_files()
    existing_paths = list_recipe_files(recipe_directory, (*SHARED_RECIPE_PATHS, "local"))
    for name, content in shared_contents.items():
        if name not in existing_paths:
            write_recipe_file(recipe_directory / name, content)
    for name, path in existing_paths.items():
        if ".orig" not in path.suffixes:
            _upgrade_file(path, shared_contents.get(name), releases)
    write_interpreter_wrappers(recipe_directory)


def compute_script_checksum(content: bytes) -> str:
    """Return the key of a script with `content` in released_recipes.json."""
    return hashlib.sha256(content).hexdigest()[:16]


def _upgrade_file(path: Path, shared_content: bytes | None, releases: ReleasedRecipes) -> None:
    """Update the file `path`. `shared_content` is what `sayso init` writes there, unless that depends on the recipe."""
    with open(path, "rb") as stream:
        if path.suffix not in (".py", ".sh") and stream.read(2) != b"#!":  # local/ may hold large data files
            return
    content = path.read_bytes()
    if script_name := releases.script_by_checksum.get(compute_script_checksum(content)):
        new_content = shared_content or (get_builtin_recipe_directory() / script_name).read_bytes()
        if new_content != content:
            write_recipe_file(path, new_content)
        return
    new_content = content
    for old_code, new_code in releases.replacements.items():
        new_content = new_content.replace(old_code.encode(), new_code.encode())
    missing_names: list[str] = []
    if path.suffix == ".py" or is_python_script(content):
        new_content, missing_names = _migrate_imports(path, new_content, releases.local_name_by_import)
    if missing_names and shared_content:
        backup_path = _save_backup(path)
        write_recipe_file(path, shared_content)
        log.warning(
            "Warning: %s was edited, and imports %s, which no longer exists. It now runs the installed script, "
            "without your edits. Your version is %s.",
            path, missing_names[0], backup_path,
        )  # fmt: skip
        return
    if new_content != content:
        backup_path = _save_backup(path)
        write_recipe_file(path, new_content)
        shutil.copymode(backup_path, path)
        log.info("Migrated %s, with your edits. The previous version is %s.", path, backup_path)
    if missing_names:
        log.warning("Warning: %s imports %s, which no longer exists. Use sayso.local.", path, ", ".join(missing_names))


def _migrate_imports(path: Path, source: bytes, local_name_by_import: dict[str, str]) -> tuple[bytes, list[str]]:
    """Return `source` with its released imports taken from `sayso.local`, and the sayso names that remain missing."""
    try:
        nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    except SyntaxError as error:
        log.warning("Warning: %s:%s: %s. Its imports were not migrated.", path, error.lineno, error.msg)
        return source, []
    lines, missing_names = source.splitlines(keepends=True), []
    for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        migrated_aliases, other_aliases = [], []
        for alias in node.names:
            if prefix and (local_name := local_name_by_import.get(prefix + alias.name)):
                bound_name = alias.asname or alias.name
                migrated_aliases.append(ast.alias(local_name, None if bound_name == local_name else bound_name))
            else:
                other_aliases.append(alias)
                if _is_missing((prefix + alias.name).removesuffix(".*")):
                    missing_names.append(prefix + alias.name)
        if migrated_aliases:
            groups = (("sayso.local", migrated_aliases), (prefix[:-1], other_aliases))
            code = "; ".join(ast.unparse(ast.ImportFrom(module, names, 0)) for module, names in groups if names)
            last_line = lines[(node.end_lineno or 0) - 1]
            new_line = lines[node.lineno - 1][: node.col_offset] + code.encode() + last_line[node.end_col_offset :]
            lines[node.lineno - 1 : node.end_lineno] = [new_line]
    return b"".join(lines), missing_names


def _is_missing(dotted_name: str) -> bool:
    """Return whether `dotted_name` is in the sayso package and cannot be imported."""
    try:
        return dotted_name.startswith("sayso.") and resolve_name(dotted_name) is None
    except ImportError, AttributeError:
        return True


def _save_backup(path: Path) -> Path:
    """Copy `path` to NAME.orig, or to NAME.orig.N if that exists, and return the copy's path."""
    candidates = (path.with_name(f"{path.name}.orig{f'.{index}' if index else ''}") for index in count())
    backup_path = next(candidate for candidate in candidates if not path_exists(candidate))
    shutil.copy2(path, backup_path)
    return backup_path
