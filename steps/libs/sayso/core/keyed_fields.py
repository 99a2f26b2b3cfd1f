"""The external keys of dataclass fields, as used in YAML, in --opt and in stored files.

A released key never changes. It equals the field name unless `keyed_field` declares it, so declare the key when
renaming a field.
"""

from collections.abc import Mapping
from dataclasses import MISSING, Field, field, fields, is_dataclass
from typing import Any


def keyed_field(key: str, default: Any = MISSING, **metadata: Any) -> Any:
    """Return a dataclass field whose external key is `key`."""
    return field(default=default, metadata={"key": key, **metadata})


def get_fields_by_key(dataclass_or_instance: Any) -> dict[str, Field[Any]]:
    """Return the fields of a dataclass by their keys, in the order of declaration."""
    return {
        dataclass_field.metadata.get("key", dataclass_field.name): dataclass_field
        for dataclass_field in fields(dataclass_or_instance)
    }


def to_keyed_dict(instance: Any) -> dict[str, Any]:
    """Return the field values of `instance` by their keys. A value that is a dataclass is converted too."""
    values = {
        key: getattr(instance, dataclass_field.name) for key, dataclass_field in get_fields_by_key(instance).items()
    }
    return {key: to_keyed_dict(value) if is_dataclass(value) else value for key, value in values.items()}


def from_keyed_dict[Instance](cls: type[Instance], values: Mapping[str, Any]) -> Instance:
    """Return an instance of the dataclass `cls` from `values` by key. Raise KeyError for an unknown key."""
    fields_by_key = get_fields_by_key(cls)
    return cls(**{fields_by_key[key].name: value for key, value in values.items()})
