"""The stable entry points that a recipe directory's run.sh, steps/ and utils/ call."""

import runpy
import sys
from typing import TYPE_CHECKING, NoReturn

from sayso.core.resources import get_builtin_recipe_directory
from sayso.core.script import run_main

if TYPE_CHECKING:
    from sayso.recipe.experiment import Experiment


def run_script(name: str) -> None:
    """Run the installed script `name`, such as "steps/train_mono.py", with the arguments of the command line."""
    runpy.run_path(str(get_builtin_recipe_directory() / name), run_name="__main__")


class Stage:
    """The installed implementation of stage `number`, from 1 to 6. run.sh calls it with the experiment."""

    def __init__(self, number: int) -> None:
        (path,) = get_builtin_recipe_directory().glob(f"steps/{number}_*.py")
        self.number, self._function = number, runpy.run_path(str(path))["run"]

    def __call__(self, experiment: Experiment) -> None:
        self._function(experiment)

    def main(self, description: str | None) -> NoReturn:
        """Run the stage alone, with the arguments of the command line. `description` is the text of --help."""
        from sayso.recipe.command import run_stage

        run_main(lambda: run_stage(self.number, self, description))


if __name__ == "__main__":
    from sayso.recipe.command import run_recipe
    from sayso.recipe.workspace import STAGE_NAMES

    sys.argv[0] = "run.sh"
    run_main(lambda: run_recipe(sys.argv[1 : 1 + len(STAGE_NAMES)], sys.argv[1 + len(STAGE_NAMES) :]))
