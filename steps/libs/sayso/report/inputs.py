"""Reading of evaluation inputs from data directories. No audio is read, and only `trials` is required."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

from sayso.core.arrays import Bools, Floats
from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory, is_file
from sayso.evaluation.protocol import MAX_GROUPS, UNKNOWN_LABEL, BreakdownFactor, EvaluationProtocol
from sayso.io.data.directory import read_labels
from sayso.io.lexicon import fold_text
from sayso.io.tables import read_lines, read_table
from sayso.io.trials import Trials, read_scores, read_trials
from sayso.io.trials.speakers import TrialSpeakers

log = logging.getLogger("sayso")

GENDER_NAMES = {"m": "male", "f": "female"}
_LANGUAGE_LABEL_PATTERN = re.compile("lang|dialect|accent", re.IGNORECASE)


def get_trials_path(test_path: Path) -> Path:
    """Return the trial list path for `test_path`, which is a trial list or a test directory that contains one."""
    return test_path / "trials" if is_directory(test_path) else test_path


def get_data_tree_path(test_path: Path) -> Path:
    return get_trials_path(test_path).absolute().parent.parent


def get_no_metrics_reason(trials: Trials) -> str | None:
    """Return why metrics cannot be computed for `trials`, or None if they can."""
    if trials.target is None:
        return "the trials have no labels"
    if trials.target.all() or not trials.target.any():
        return f"there are no {'non-target' if trials.target.any() else 'target'} trials"
    return None


def read_scores_by_class(test_path: Path, score_path: Path) -> tuple[Floats, Floats]:
    """Return the (target, non-target) scores in `score_path` for the trials of `test_path`."""
    trials = read_trials(get_trials_path(test_path))
    is_target = _get_target_mask(trials, test_path)
    scores = read_scores(score_path, trials)
    return scores[is_target], scores[~is_target]


def read_protocol(
    test_path: Path, enroll_directory: Path | None = None, trials: Trials | None = None
) -> EvaluationProtocol:
    """Return the protocol of `test_path`. `enroll_directory` defaults to SET_enroll next to SET_test."""
    trials = read_trials(get_trials_path(test_path)) if trials is None else trials
    is_target = _get_target_mask(trials, test_path)
    test_directory = get_trials_path(test_path).absolute().parent
    if enroll_directory is None:
        enroll_directory = test_directory.parent / f"{test_directory.name.removesuffix('_test')}_enroll"
    elif not is_directory(enroll_directory):
        raise SaysoError(
            f"{enroll_directory}: no such directory. Set --enroll to the data directory from which the models were "
            "enrolled."
        )

    # Without model2utt, a model is a speaker or a single utterance, as in Kaldi's recipes.
    model2utt, utt2spk, transcripts, spk2gender = (
        _read_optional_table(enroll_directory / name) for name in ("model2utt", "utt2spk", "text", "spk2gender")
    )
    enrollment_ids = [model2utt.get(model, "").split() or [model] for model in trials.models]
    speakers = [utt2spk.get(utterances[0], model) for model, utterances in zip(trials.models, enrollment_ids)]
    model_transcripts = [
        {fold_text(transcripts.get(utterance, "")) for utterance in utterances} for utterances in enrollment_ids
    ]
    phrases = (
        [min(texts) for texts in model_transcripts]
        if all(len(texts) == 1 and all(texts) for texts in model_transcripts)
        else None
    )

    genders = [GENDER_NAMES.get(spk2gender.get(speaker, "")[:1].lower(), UNKNOWN_LABEL) for speaker in speakers]
    gender_factor, phrase_factor = (
        BreakdownFactor.from_labels(genders, trials.model),
        BreakdownFactor.from_labels(phrases or [""] * len(model_transcripts), trials.model),
    )
    factors = {"gender": gender_factor} if len(gender_factor.group_names) > 1 else {}
    for name, factor in _read_test_factors(test_directory, trials).items():
        factors[f"test's {name}" if name in ("gender", "phrase") else name] = factor
        if len(gender_factor.group_names) > 1 and _LANGUAGE_LABEL_PATTERN.search(name):
            factors[f"gender and {name}"] = gender_factor.cross_factor(factor)
    if 1 < len(phrase_factor.group_names) <= MAX_GROUPS:
        factors["phrase"] = phrase_factor

    test_utt2spk = _read_optional_table(test_directory / "utt2spk")
    trial_speakers = TrialSpeakers.from_trials(
        trials, speakers, [test_utt2spk.get(test_id, test_id) for test_id in trials.tests]
    )
    return EvaluationProtocol(trials, is_target, trial_speakers, factors, phrases)


def read_note(tree_directory: Path) -> str | None:
    """Return the NOTE file of `tree_directory` as one line, or None. It may state that the speech is synthetic."""
    return (
        " ".join(line for _, line in read_lines(tree_directory / "NOTE")) if is_file(tree_directory / "NOTE") else None
    )


def _get_target_mask(trials: Trials, test_path: Path) -> Bools:
    if (reason := get_no_metrics_reason(trials)) or trials.target is None:
        raise SaysoError(
            f"{get_trials_path(test_path)}: {reason}. Evaluation needs both `target` and `nontarget` in a label column."
        )
    return trials.target


def _read_test_factors(test_directory: Path, trials: Trials) -> dict[str, BreakdownFactor]:
    factors = {}
    for name, labels in read_labels(test_directory).items():
        factor = BreakdownFactor.from_labels(
            [labels.get(test_id) or UNKNOWN_LABEL for test_id in trials.tests], trials.test
        )
        if len(factor.group_names) > MAX_GROUPS:
            log.info(
                "%s/utt2%s: skipping the breakdown, because the table has more than %d distinct labels.",
                test_directory,
                name,
                MAX_GROUPS,
            )
        elif factor.group_names != [UNKNOWN_LABEL]:
            factors[name] = factor
    return factors


def _read_optional_table(path: Path) -> Mapping[str, str]:
    return read_table(path, allow_empty=True) if is_file(path) else {}
