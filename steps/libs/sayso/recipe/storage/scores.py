"""Score storage under scores/: each set's raw scores by shard, next to the final score files."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from sayso.core.arrays import Floats, Ints
from sayso.io.atomic import read_json
from sayso.io.kaldi.archive import read_arrays
from sayso.recipe.data import TrialSet
from sayso.recipe.experiment import ScoringJob
from sayso.recipe.storage.features import INDEX_FILE
from sayso.scorers.base import ScoreSpec
from sayso.system.trained import FLOOR_SCORE, compute_final_scores


class RawScores:
    """The stored raw scores of one set. A trial that is in no shard, or whose row is NaN, could not be scored."""

    def __init__(self, experiment: ScoringJob, trial_set: TrialSet) -> None:
        self.shard_directory = experiment.get_raw_scores_directory(trial_set.name)
        self.trials = trial_set.test_split.data.load_trials()
        index = read_json(self.shard_directory / INDEX_FILE)
        self.score_specs = [ScoreSpec(*column) for column in index["columns"]]
        self.shard_count: int = index["shards"]

    def __iter__(self) -> Iterator[tuple[Ints, Floats]]:
        """Yield each shard's row indices in the trial list, and its scores with shape (trials, columns)."""
        for shard_index in range(self.shard_count):
            arrays = read_arrays(get_score_shard_path(self.shard_directory, shard_index))
            yield arrays["trials"], arrays["columns"]

    def compute_final_scores(self, fuse: Callable[[Floats], Floats] | None = None) -> Floats:
        """Return one score per trial, combined by `fuse` if given. Unscored trials get FLOOR_SCORE."""
        scores = np.full(len(self.trials), FLOOR_SCORE)
        for trial_rows, raw_scores in self:
            scores[trial_rows] = compute_final_scores(raw_scores, fuse)
        return scores


def get_score_shard_path(directory: Path, shard_index: int) -> Path:
    return directory / f"columns.{shard_index + 1}.ark"
