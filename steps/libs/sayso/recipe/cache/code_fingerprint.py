"""Fingerprints of source code, so that an artifact is recomputed when the code that computes it changes."""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name

_LIBRARY_NAME = __name__.partition(".")[0]
# Parsing the modules with `ast` would take 0.3 s. A match in a comment or a string only adds a dependency.
_FROM_IMPORT = re.compile(r"from +([\w.]+) +import +(\((?:[^)#]|#.*)*+\)|(?:.*\\\n)*.*)")
_PLAIN_IMPORT = re.compile(r"import +([\w., ]+)")
_DOTTED_NAME = re.compile(r"[\w.]+")


@cache
def fingerprint_module(module_name: str) -> str:
    """Return the SHA-256 of a module's source, of the modules that it imports transitively, and of their data files.

    The top-level package of `module_name` must have been imported. Imports are followed, also inside functions, within
    that package and sayso. Each file is read once per process, and its location does not affect the result.
    """
    package_names = frozenset((_LIBRARY_NAME, module_name.partition(".")[0]))
    checksums: dict[str, bytes] = {}
    pending_names = [module_name]
    while pending_names:
        if (name := pending_names.pop()) not in checksums:
            checksums[name], imported_names = _scan_module(name, package_names)
            pending_names += imported_names
    return hashlib.sha256(repr(sorted(checksums.items())).encode()).hexdigest()


def fingerprint_class(cls: type) -> str:
    """Return the concatenated `fingerprint_module` of the module of `cls` and of each base class that has a source."""
    return "".join(
        fingerprint_module(base.__module__) for base in cls.__mro__ if _has_nonstdlib_source(base.__module__)
    )


def _has_nonstdlib_source(module_name: str) -> bool:
    """Return whether `module_name` is outside the standard library and was loaded from a source file."""
    return module_name.partition(".")[0] not in sys.stdlib_module_names and _find_source(module_name) is not None


@cache
def _scan_module(module_name: str, package_names: frozenset[str]) -> tuple[bytes, list[str]]:
    """Return the checksum of a module with its data files, and the modules of `package_names` that it imports.

    A data file is in the module's directory, and either has the module's stem or is named in its source.
    """
    if (source_path := _find_source(module_name)) is None:
        raise ModuleNotFoundError(f"module_name {module_name!r} has no source file.", name=module_name)
    directory, source_name = os.path.split(source_path)
    source_bytes = _read_bytes(source_path)
    source, hasher = source_bytes.decode(errors="replace"), hashlib.sha256(source_bytes)
    for file_name in _list_file_names(directory):
        stem, suffix = os.path.splitext(file_name)
        if suffix not in (".py", "") and (f"{stem}.py" == source_name or file_name in source):
            hasher.update(_read_bytes(os.path.join(directory, file_name)))
    parent_name = module_name if source_name == "__init__.py" else module_name.rpartition(".")[0]
    imported_names = _find_imports(source, parent_name, package_names)
    return hasher.digest(), [name for name in imported_names if _find_source(name)]


def _find_imports(source: str, parent_name: str, package_names: frozenset[str]) -> Iterator[str]:
    """Yield the names in `package_names` that `source` may import. Relative imports start from `parent_name`."""
    for origin, members in _FROM_IMPORT.findall(source):
        if origin.startswith("."):
            with suppress(ImportError):  # the match is in a comment or a string
                origin = resolve_name(origin, parent_name)
        if origin.partition(".")[0] in package_names:
            if (origin_path := _find_source(origin)) and not origin_path.endswith("__init__.py"):
                yield origin
            else:  # each member is a submodule or an attribute of the package
                submodule_names = (f"{origin}.{member}" for member in _DOTTED_NAME.findall(members))
                yield from (name if _find_source(name) else origin for name in submodule_names)
    for names in _PLAIN_IMPORT.findall(source):
        yield from (name for name in _DOTTED_NAME.findall(names) if name.partition(".")[0] in package_names)


@cache
def _find_source(module_name: str) -> str | None:
    """Return the path of the source of `module_name`, or None. Nothing is imported."""
    package_name, *submodule_names = module_name.split(".")
    package = sys.modules.get(package_name)
    if not submodule_names:
        return getattr(package, "__file__", None)
    for package_directory in getattr(package, "__path__", ()):
        base_path = os.path.join(package_directory, *submodule_names)
        for path in (os.path.join(base_path, "__init__.py"), f"{base_path}.py"):
            if os.path.basename(path) in _list_file_names(os.path.dirname(path)):
                return path
    return None


@cache
def _list_file_names(directory: str) -> list[str]:
    """Return the sorted names of the files in `directory`, or an empty list if it does not exist."""
    try:
        return sorted(entry.name for entry in os.scandir(directory) if entry.is_file())
    except FileNotFoundError, NotADirectoryError:
        return []


def _read_bytes(path: str) -> bytes:
    with open(path, "rb", buffering=0) as stream:
        return stream.read()
