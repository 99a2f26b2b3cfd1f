"""Conversion of YAML files to typed settings, with `extends`, overrides and errors that give the file and line.

No validation library is used. Importing pydantic would add a quarter to a cold `sayso verify`. msgspec is fast, but
accepts unknown keys for a dataclass, so a traversal of the types would still be needed to detect them.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, dataclass, field, is_dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeAliasType, Union, get_args, get_origin, get_type_hints

import yaml

from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import from_keyed_dict, get_fields_by_key
from sayso.core.paths import is_file
from sayso.core.script import format_suggestion

type ConfigKey = tuple[str, ...]


@dataclass
class Config:
    """Merged configuration values, and the origin of each key."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[ConfigKey, str] = field(default_factory=dict)  # the file:line or --opt that last set each key

    def merge_file(self, name: str, directories: Sequence[Path], extending_paths: Sequence[Path] = ()) -> None:
        """Merge the file `name`, after the file that it extends. The arguments are those of `find_config_file`."""
        path = find_config_file(name, directories, extending_paths)
        values, line_numbers = _parse_yaml_file(path)
        parent_name = values.pop("extends", None)
        if parent_name is not None:
            self.merge_file(str(parent_name), [path.parent, *directories], [*extending_paths, path.resolve()])
        self.merge_values(values)
        self.origins.update({key: f"{path}:{line_number}" for key, line_number in line_numbers.items()})

    def merge_values(self, values: dict[str, Any]) -> None:
        self.values = _merge_recursively(self.values, values)

    def apply_override(self, option: str) -> None:
        """Apply `option`, an override of the form key.path=value."""
        dotted_key, separator, value_text = option.partition("=")
        if not separator or not dotted_key.strip():
            raise SaysoError(f"--opt {option}: expected the form key.path=value, such as hmm.gaussians=500.")
        try:
            value = yaml.safe_load(value_text)
        except yaml.YAMLError:
            value = value_text
        key = tuple(dotted_key.strip().split("."))
        for component in reversed(key):
            value = {component: value}
        self.merge_values(value)
        self.origins.pop(key, None)  # reinsert the key, so that it is ordered last
        self.origins[key] = f"--opt {option}"

    def raise_error(self, key: ConfigKey, message: str, candidate_keys: Sequence[ConfigKey] = ()) -> NoReturn:
        """Raise SaysoError with `message`, at the last origin of `candidate_keys`, else of `key` or a key below it."""
        candidate_origins = [origin for origin_key, origin in self.origins.items() if origin_key in candidate_keys]
        descendant_origins = candidate_origins or [
            origin for origin_key, origin in self.origins.items() if origin_key[: len(key)] == key
        ]
        ancestor_origins = [
            origin for origin_key, origin in self.origins.items() if key[: len(origin_key)] == origin_key
        ]
        location = (descendant_origins or ancestor_origins or ["settings"])[-1]
        raise SaysoError(f"{location}: {'.'.join(key) + ': ' if key else ''}{message}")

    def check_block(self, value: Any, key: ConfigKey) -> None:
        """Raise SaysoError unless `value`, the value of `key`, is a mapping."""
        if not isinstance(value, dict):
            self.raise_error(key, f"expected a mapping of settings, got {value!r}.")

    def check_keys(self, value: Any, valid_keys: Iterable[str], key: ConfigKey) -> None:
        """Raise SaysoError unless `value`, the value of `key`, is a mapping with only `valid_keys`."""
        self.check_block(value, key)
        valid_names = list(valid_keys)
        for name in value:
            if name not in valid_names:
                suggestion = format_suggestion(str(name), valid_names) or f" Valid keys: {', '.join(valid_names)}."
                self.raise_error((*key, str(name)), f"unknown setting.{suggestion}")

    def build_settings[Settings](self, cls: type[Settings], value: Any, key: ConfigKey) -> Settings:
        """Return the dataclass `cls`, built from the mapping `value`, which is at `key` in the configuration."""
        type_hints, fields_by_key = get_type_hints(cls), get_fields_by_key(cls)
        self.check_keys(value, fields_by_key, key)
        for name, settings_field in fields_by_key.items():
            if name not in value and settings_field.default is MISSING and settings_field.default_factory is MISSING:
                self.raise_error(key, f"required setting '{name}' is missing.")
        converted = {
            name: self._convert_value(type_hints[fields_by_key[name].name], item, (*key, name))
            for name, item in value.items()
        }
        try:  # a value equal to its default is replaced by the default, so that 25.0 and 25 have one fingerprint
            return from_keyed_dict(
                cls, {name: item for name, item in converted.items() if item != fields_by_key[name].default}
            )
        except SaysoError as error:
            mentioned_keys = [name for name in converted if name in str(error)]
            self.raise_error(key, str(error), candidate_keys=[(*key, name) for name in mentioned_keys])

    def _convert_value(self, type_hint: Any, value: Any, key: ConfigKey) -> Any:
        """Return `value`, the value of `key`, validated against `type_hint` and converted to it."""
        type_hint = _resolve_alias(type_hint)
        origin, arguments = get_origin(type_hint), tuple(map(_resolve_alias, get_args(type_hint)))
        if origin is Union:
            if value is None and type(None) in arguments:
                return None
            member_types = [argument for argument in arguments if argument is not type(None)]
            same_shape_types = [
                cls for cls in member_types if isinstance(value, list) == (get_origin(cls) in (tuple, list))
            ]
            exact_types = [cls for cls in member_types if cls is type(value)]
            return self._convert_value((exact_types or same_shape_types or member_types)[0], value, key)
        if isinstance(type_hint, type) and is_dataclass(type_hint):
            return self.build_settings(type_hint, value, key)
        if origin is Literal:
            value = value.lower() if isinstance(value, str) and value.lower() in arguments else value
            if value not in arguments:
                choices = [str(argument) for argument in arguments]
                self.raise_error(
                    key, f"{value!r} is not one of {', '.join(choices)}.{format_suggestion(str(value), choices)}"
                )
            return value
        if origin in (tuple, list):
            items = value if isinstance(value, list | tuple) else [value]
            return origin(self._convert_value(arguments[0], item, key) for item in items)
        if origin is dict:
            self.check_block(value, key)
            return {name: self._convert_value(arguments[1], item, (*key, name)) for name, item in value.items()}
        return value if type_hint is Any else self._convert_scalar(type_hint, value, key)

    def _convert_scalar(self, type_hint: type, value: Any, key: ConfigKey) -> Any:
        if type_hint in (int, float) and isinstance(value, int | float | str) and not isinstance(value, bool):
            try:
                number = float(value)  # YAML 1.1 parses 1e-3 as a string
            except ValueError:
                number = math.nan
            if math.isfinite(number) and (type_hint is float or number.is_integer()):
                return type_hint(number)
        elif type(value) is type_hint:
            return value
        expected = {int: "an integer", float: "a number", bool: "true or false"}.get(type_hint, "a string")
        self.raise_error(key, f"expected {expected}, got {value!r}.")


def _resolve_alias(type_hint: Any) -> Any:
    """Return the target of the type alias `type_hint`, or `type_hint` itself if it is not an alias."""
    return _resolve_alias(type_hint.__value__) if isinstance(type_hint, TypeAliasType) else type_hint


def find_config_file(name: str, directories: Sequence[Path], extending_paths: Sequence[Path] = ()) -> Path:
    """Return the path of the YAML file `name`, which is a path or the name of a system in `directories`.

    `extending_paths` are skipped, so that a file can extend the built-in file of the same name.
    """
    if name.endswith((".yaml", ".yml")) or "/" in name:
        candidate_paths = [directories[0] / name] if extending_paths else [Path(name)]
    else:
        candidate_paths = [directory / f"{name}.yaml" for directory in directories]
    existing_paths = [path for path in candidate_paths if is_file(path)]
    for path in existing_paths:
        if path.resolve() not in extending_paths:
            return path
    if existing_paths:
        raise SaysoError(f"{extending_paths[-1]}: `extends: {name}` creates a cycle. Remove one `extends`.")
    system_names = sorted({path.stem for directory in directories for path in directory.glob("*.yaml")})
    suggestion = format_suggestion(name, system_names) or f" Available systems: {', '.join(system_names)}."
    prefix = f"{extending_paths[-1]}: " if extending_paths else ""
    raise SaysoError(f"{prefix}system or YAML file '{name}' not found.{suggestion}")


def _parse_yaml_file(path: Path) -> tuple[dict[str, Any], dict[ConfigKey, int]]:
    """Return the top-level mapping of the YAML file `path`, and the line number of each key."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        line_numbers = _collect_key_line_numbers(root, (), path)
        values = None if root is None else loader.construct_document(root)
    except UnicodeDecodeError:
        raise SaysoError(f"{path}: invalid UTF-8. Save the file with UTF-8 encoding.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location, cause = f"{path}:{mark.line + 1}" if mark else path, getattr(error, "problem", error)
        excerpt = "\n".join(text.split("\n")[max(0, mark.line - 1) : mark.line + 1]) if mark else ""
        raise SaysoError(  # repr makes tabs and no-break spaces visible
            f"{location}: invalid YAML ({cause}){f' in {excerpt!r}' if excerpt else ''}. "
            "Write `setting: value`, indented with plain spaces."
        ) from None
    if not isinstance(values, dict):
        raise SaysoError(f"{path}:1: expected lines of the form `setting: value`; the top level is not a mapping.")
    return values, line_numbers


def _collect_key_line_numbers(node: yaml.Node | None, prefix: ConfigKey, path: Path) -> dict[ConfigKey, int]:
    line_numbers: dict[ConfigKey, int] = {}
    if isinstance(node, yaml.MappingNode) and len(prefix) < 8:  # a YAML alias can make a mapping recursive
        for key_node, value_node in node.value:
            key, line_number = (*prefix, str(key_node.value)), key_node.start_mark.line + 1
            if key in line_numbers:
                raise SaysoError(
                    f"{path}:{line_number}: duplicate key '{key[-1]}', also on line {line_numbers[key]}. Remove one."
                )
            line_numbers[key] = line_number
            line_numbers.update(_collect_key_line_numbers(value_node, key, path))
    return line_numbers


def _merge_recursively(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in overrides.items():
        both_are_mappings = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merge_recursively(merged[name], value) if both_are_mappings else value
    return merged
