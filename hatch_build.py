"""Adds the built-in recipe to a wheel, as sayso/stock_recipe, with copies in place of symbolic links."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RecipeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # the checkout itself is the built-in recipe
            return
        root = Path(self.root).resolve()
        resources = runpy.run_path(str(root / "steps/libs/sayso/core/resources.py"))
        files = list(
            resources["list_recipe_files"](
                root, resources["SHARED_RECIPE_PATHS"] + resources["RECIPE_SPECIFIC_PATHS"]
            ).values()
        )
        for recipe in resources["find_example_recipes"]().values():
            files += resources["list_recipe_files"](recipe, ("README.md", *resources["RECIPE_SPECIFIC_PATHS"])).values()
        target_prefix = "sayso/stock_recipe/" if self.target_name == "wheel" else ""
        for path in files:
            build_data["force_include"][str(path)] = target_prefix + path.relative_to(root).as_posix()
