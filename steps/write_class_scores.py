#!/usr/bin/env python3
"""Write each trial's class scores (equation 12) as a Kaldi archive of vectors, keyed `model,test`.

Scores any trials that are out of date, and prints the class names in the order of the vectors' elements.

Algorithm: sayso.models.gmm.class_scores.ClassTotals.compute_class_scores
"""

from collections.abc import Iterator
from pathlib import Path

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.core.script import run_main
from sayso.io.kaldi.archive import write_archive
from sayso.recipe.single_steps import add_enroll_option, build_step_parser, compute_raw_scores, open_trial_set
from sayso.recipe.storage.models import SystemReference
from sayso.recipe.storage.scores import RawScores
from sayso.system.trained import has_valid_scores


def iterate_class_scores(raw_scores: RawScores, class_indices: list[int]) -> Iterator[tuple[str, Floats]]:
    """Yield the key and the `class_indices` columns of each trial in `raw_scores` that could be scored."""
    for trials, columns in raw_scores:
        is_scored = has_valid_scores(columns)
        for trial, vector in zip(trials[is_scored], columns[is_scored].take(class_indices, axis=1)):
            yield raw_scores.trials.format_name(trial).replace(" ", ","), vector


def main() -> None:
    parser = build_step_parser(
        __doc__, "a test directory, with its trials", "a trained system's directory", needs_lang=False
    )
    parser.add_argument("--ark", type=Path, metavar="FILE", help="default: <exp>/scores/SET.classes.ark")
    parser.add_switch("--text", "write a text archive")
    add_enroll_option(parser)
    args = parser.parse_args()
    with open_trial_set(args) as (experiment, trial_set):
        columns = SystemReference.from_experiment(experiment).load_system().score_specs
        class_indices = [index for index, column in enumerate(columns) if column.role == "class"]
        if not class_indices:
            raise SaysoError(f"{args.exp}: this system has no class scores. Train gaussian_fusion, for example.")
        path = args.ark or args.exp / "scores" / f"{trial_set.name}.classes.ark"
        write_archive(
            path, iterate_class_scores(compute_raw_scores(experiment, trial_set), class_indices), text=args.text
        )
    print(*(columns[index].name for index in class_indices))


if __name__ == "__main__":
    run_main(main)
