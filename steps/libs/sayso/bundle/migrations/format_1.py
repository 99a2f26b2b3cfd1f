"""Migration of the settings of a format 1 bundle."""

import yaml

from sayso.bundle.schema import SCHEMA_DEFAULTS, YAML_LOADER, SettingsBlock


def migrate_format_1_settings(settings_yaml: bytes) -> SettingsBlock:
    """Return the format 1 `settings_yaml` in the current schema.

    In format 1, every front end had the keys of all feature types, and the neural scorer also scored the phrase.
    """
    values = yaml.load(settings_yaml, YAML_LOADER)
    features = {
        name: {
            key: value for key, value in block.items() if key in ("kind", *SCHEMA_DEFAULTS[f"features.{block['kind']}"])
        }
        for name, block in values["features"].items()
    }
    scorers = {
        name: block | {"type": "neural_format_1", "agreement": False} if block["type"] == "neural" else block
        for name, block in values["scorers"].items()
    }
    return values | {"features": features, "scorers": scorers}
