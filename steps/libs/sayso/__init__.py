"""Speaker verification as Kaldi-style recipes."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sayso.core.errors import SaysoError

if TYPE_CHECKING:
    from sayso.bundle.directory import Bundle
    from sayso.bundle.starters import pretrained
    from sayso.bundle.store import Store
    from sayso.decision.policy import Verdict
    from sayso.recipe.calibration import calibrate
    from sayso.recipe.export import export
    from sayso.verifier.api import Verifier
    from sayso.verifier.identify import Identification

__version__ = "0.3.0"
__all__ = [
    "Bundle",
    "Identification",
    "SaysoError",
    "Store",
    "Verdict",
    "Verifier",
    "calibrate",
    "export",
    "pretrained",
]

# These libraries send telemetry unless it is disabled before they are imported. Every entry point and every
# worker imports this package first.
for _variable_name in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ[_variable_name] = os.environ.get(_variable_name) or "1"

_MODULE_BY_PUBLIC_NAME = {
    "Bundle": "bundle.directory",
    "Identification": "verifier.identify",
    "Store": "bundle.store",
    "Verdict": "decision.policy",
    "Verifier": "verifier.api",
    "calibrate": "recipe.calibration",
    "export": "recipe.export",
    "pretrained": "bundle.starters",
}


def __getattr__(name: str) -> Any:
    """Import and return the public symbol `name` lazily: every script imports this package, and few need NumPy."""
    if name not in _MODULE_BY_PUBLIC_NAME:
        raise AttributeError(f"module 'sayso' has no attribute '{name}'")
    return getattr(import_module(f"sayso.{_MODULE_BY_PUBLIC_NAME[name]}"), name)
