import os

import pytest

from sayso.system.settings import load_settings
from support.miniature import REPOSITORY_ROOT

RECIPE_DIRECTORIES = sorted(path for path in (REPOSITORY_ROOT / "egs").iterdir() if path.is_dir())


@pytest.mark.parametrize("recipe_directory", RECIPE_DIRECTORIES, ids=lambda path: path.name)
def test_recipe_directory_has_shared_symlinks_and_valid_default_system(recipe_directory):
    for name in ("run.sh", "path.sh", "steps", "utils"):
        assert os.readlink(recipe_directory / name) == f"../../{name}"
    assert (recipe_directory / "README.md").is_file()
    assert load_settings(str(recipe_directory / "conf" / "default.yaml")).scorers
