"""Normalization, calibration and fusion of any system's score files, without an experiment directory."""

from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sayso.core.arrays import Floats, Ints, concatenate_ranges, group_by_label
from sayso.core.errors import SaysoError
from sayso.fusion.labels import TrialLabels
from sayso.fusion.model import Fusion, FusionSettings
from sayso.io.atomic import check_output_is_not_input
from sayso.io.trials import read_score_file, read_scores, read_trials, write_scores
from sayso.scorers.normalization import apply_score_normalization, compute_cohort_stats
from sayso.training.cross_validation import select_training_trials

MIN_COHORT_SCORE_COUNT = 2  # the minimum for a standard deviation


@dataclass(frozen=True)
class ScoreFilePair:
    """One system's scores on the development trials and on the trials to be fused."""

    role: str
    dev_scores_path: Path
    scores_path: Path


def add_target_prior_option(parser: ArgumentParser) -> None:
    help_text = "the target prior that calibration is optimized for (default: %(default)s)"
    parser.add_argument("--target-prior", type=float, default=FusionSettings.target_prior, help=help_text)


def fuse_score_files(
    settings: FusionSettings, dev_trials_path: Path, systems: Sequence[ScoreFilePair], output_path: Path
) -> Fusion:
    """Fit the first fuser configuration of `settings` on the dev trials, and return the fusion.

    The fused scores are written to `output_path` in the trial order of `systems[0]`.
    """
    check_output_is_not_input(
        output_path, [dev_trials_path, *(path for pair in systems for path in (pair.dev_scores_path, pair.scores_path))]
    )
    dev_trials = read_trials(dev_trials_path)
    if dev_trials.target is None:
        raise SaysoError(f"{dev_trials_path}: the trials have no labels. Add 'target' or 'nontarget' to each line.")
    labels = TrialLabels.from_trials(dev_trials)
    rows = select_training_trials(settings, labels, len(systems))
    dev_scores = np.column_stack([read_scores(pair.dev_scores_path, dev_trials)[rows] for pair in systems])
    trials, first_scores = read_score_file(systems[0].scores_path)
    raw_scores = np.column_stack([first_scores, *(read_scores(pair.scores_path, trials) for pair in systems[1:])])
    # The fusers use float32, in which uncentered external scores (e.g. summed log-likelihoods) can lose precision.
    score_offsets = np.zeros(len(systems)) if settings.fusers[0] == "mean" else np.median(dev_scores, axis=0)
    # Phrase scores are not centered: their zero is the fallback threshold when dev has no TW trials.
    score_offsets[[pair.role == "phrase" for pair in systems]] = 0
    fusion = Fusion.fit(
        settings.list_fuser_configs()[0], [pair.role for pair in systems], dev_scores - score_offsets, labels.take(rows)
    )
    write_scores(output_path, trials, fusion.fuse_scores(raw_scores - score_offsets))
    return fusion


def normalize_score_file(
    scores_path: Path,
    output_path: Path,
    method: str,
    model_cohort_path: Path | None,
    test_cohort_path: Path | None,
    top_count: int,
) -> None:
    """Normalize the scores in `scores_path` by `method` (z, t, s or as), and write them to `output_path`.

    Method `as` uses the `top_count` highest cohort scores.
    """
    check_output_is_not_input(
        output_path, [path for path in (scores_path, model_cohort_path, test_cohort_path) if path]
    )
    trials, scores = read_score_file(scores_path)
    stats: dict[str, Floats | None] = {"model": None, "test": None}
    for side, path, names, trial_indices in (
        ("model", model_cohort_path, trials.models, trials.model),
        ("test", test_cohort_path, trials.tests, trials.test),
    ):
        if method == {"model": "t", "test": "z"}[side]:
            continue
        if path is None:
            raise SaysoError(f"--method {method} requires the cohort scores of each {side}. Pass --{side}-cohort.")
        stats[side] = _read_cohort_stats(path, side, names, top_count if method == "as" else None)[trial_indices]
    write_scores(output_path, trials, apply_score_normalization(scores, method, stats["model"], stats["test"]))


def _read_cohort_stats(path: Path, side: str, names: Sequence[str], top_count: int | None) -> Floats:
    """Return the cohort mean and standard deviation of each of `names`, with shape (len(names), 2).

    Cohort sizes may differ, for example with one cohort per phrase.
    """
    cohort_trials, scores = read_score_file(path)
    listed_names, name_indices = (
        (cohort_trials.models, cohort_trials.model) if side == "model" else (cohort_trials.tests, cohort_trials.test)
    )
    index_by_name = {name: index for index, name in enumerate(listed_names)}
    requested_indices: Ints = np.array([index_by_name.get(name, len(listed_names)) for name in names])
    score_counts = np.bincount(name_indices, minlength=len(listed_names) + 1)
    if len(insufficient_indices := np.flatnonzero(score_counts[requested_indices] < MIN_COHORT_SCORE_COUNT)):
        line_format = "model cohort-utterance score" if side == "model" else "cohort-model test score"
        raise SaysoError(
            f"{path}: {len(insufficient_indices):,} of {len(names):,} {side}s have fewer than "
            f"{MIN_COHORT_SCORE_COUNT} cohort scores; the first is '{names[insufficient_indices[0]]}'. "
            f"Add `{line_format}` lines for every {side}."
        )
    scores, start_offsets = scores[name_indices.argsort(kind="stable")], score_counts.cumsum() - score_counts
    stats = np.empty((len(names), 2))
    for cohort_size, rows in group_by_label(score_counts[requested_indices]):
        score_indices = concatenate_ranges(
            start_offsets[requested_indices[rows]], score_counts[requested_indices[rows]]
        )
        stats[rows] = compute_cohort_stats(scores[score_indices].reshape(-1, cohort_size), top_count)
    return stats
