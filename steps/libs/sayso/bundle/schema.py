"""Serialization of system settings. schema.yaml defines the stored form independently of the settings classes."""

from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, get_args, get_type_hints

import yaml

from sayso.core.config import Config
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import get_fields_by_key, to_keyed_dict
from sayso.features.frontend import FRONT_END_CLASSES
from sayso.scorers.cohort import NormSettings
from sayso.scorers.registry import get_scorer_class
from sayso.system.settings import SystemSettings, build_settings

type SettingsBlock = dict[str, Any]

YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # SafeLoader adds 20 ms to each `sayso verify`
SCHEMA_DEFAULTS: dict[str, SettingsBlock] = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), YAML_LOADER)


def serialize_settings(settings: SystemSettings) -> SettingsBlock:
    """Return `settings` in stored form, without the run-specific blocks `channels` and `evaluation`."""
    values = to_keyed_dict(settings)
    del values["channels"], values["evaluation"]
    return values | settings.to_named_blocks()


def deserialize_settings(stored_settings: SettingsBlock) -> SystemSettings:
    """Return the settings for `stored_settings`, the output of `serialize_settings` in any release."""
    values = _restore_block("system", stored_settings | {"features": {}, "scorers": {}}, SystemSettings)
    for name, block in stored_settings["features"].items():
        options, feature_type = dict(block), block["kind"]
        values["features"][name] = {
            "kind": options.pop("kind"),
            **_restore_block(f"features.{feature_type}", options, FRONT_END_CLASSES.get(feature_type)),
        }
    for name, block in stored_settings["scorers"].items():
        options = dict(block)
        scorer_type, norm = options.pop("type"), options.pop("norm")
        scorer_class = get_scorer_class(scorer_type)
        options = _restore_block(f"scorers.{scorer_type}", options, scorer_class.Settings if scorer_class else None)
        values["scorers"][name] = {
            "type": scorer_type,
            **options,
            "norm": norm and _restore_block("norm", norm, NormSettings),
        }
    return build_settings(Config(values))


def _restore_block(block_name: str, stored_settings: SettingsBlock, settings_class: type | None) -> SettingsBlock:
    """Return `stored_settings` with schema defaults added, and without the keys that `settings_class` has dropped."""
    if settings_class is None:
        raise SaysoError(f"the settings block {block_name} is not supported by this version. Upgrade sayso.")
    type_hints, defaults, values = get_type_hints(settings_class), SCHEMA_DEFAULTS.get(block_name, {}), {}
    fields_by_key = get_fields_by_key(settings_class)
    for key, value in (defaults | stored_settings).items():
        if key in fields_by_key:
            hint = type_hints[fields_by_key[key].name]
            nested_classes = [candidate for candidate in (hint, *get_args(hint)) if is_dataclass(candidate)]
            is_nested = nested_classes and value is not None and key not in ("features", "scorers")
            values[key] = _restore_block(key, value, nested_classes[0]) if is_nested else value  # type: ignore[arg-type]
        elif key not in defaults:
            raise SaysoError(f"the setting {block_name}.{key} is not supported by this version. Upgrade sayso.")
    return values
