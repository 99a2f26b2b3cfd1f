"""Importing sayso disables the telemetry of third-party libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("module", ["sayso", "sayso.cli", "sayso.features.embedding"])
def test_import_disables_telemetry_before_libraries_load(module):
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    code = (
        f"import {module}, os, sys; assert not {{'onnxruntime', 'huggingface_hub'}} & set(sys.modules);"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], os.environ['HF_HUB_DISABLE_TELEMETRY'])"
    )
    library_directory = Path(__file__).parents[1] / "steps" / "libs"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=library_directory) == b"1 1\n"
