"""Background training data copied from another corpus's data tree."""

from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory
from sayso.core.script import Parser
from sayso.io.data.edit import DataTables


def add_background_option(parser: Parser, required: bool) -> None:
    """Add --background to `parser`."""
    help_text = "another corpus's data tree, whose train/ trains the background models"
    parser.add_argument("--background", type=Path, required=required, metavar="TREE", help=help_text)


def copy_background(background_tree: Path, output_tree: Path) -> None:
    """Copy the tables of `background_tree`/train to `output_tree`/train. Audio files are not copied."""
    if not is_directory(background_tree / "train"):
        raise SaysoError(
            f"--background {background_tree} has no train/ directory. Pass a data tree, such as another recipe's data/."
        )
    DataTables.from_directory(background_tree / "train").write_directory(output_tree / "train")
