"""Speaker-level cross-validation: one data tree per fold, with each speaker in exactly one eval set."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sayso.corpus.protocol import (
    MIN_SPEAKERS_PER_SET,
    CorpusProtocol,
    ProtocolSettings,
    choose_enrollment_size,
    find_eligible_speakers,
    make_speaker_count_error,
    split_speakers,
)
from sayso.corpus.utterance import Utterance
from sayso.io.tables import format_examples
from sayso.io.trials import Trials

log = logging.getLogger("sayso")

type SpeakerSplit = dict[str, list[Utterance]]  # utterances by split name: train, dev, eval


def split_into_folds(
    utterances: Sequence[Utterance], fold_count: int, dev_speaker_count: int, settings: ProtocolSettings
) -> tuple[list[SpeakerSplit], ProtocolSettings]:
    """Return the split of each fold, and `settings` with an enrollment size that all folds support."""
    min_speaker_count = MIN_SPEAKERS_PER_SET * fold_count
    enrollment_size = choose_enrollment_size(
        utterances, settings, max(min_speaker_count, len(find_eligible_speakers(utterances, settings)) // 2)
    )
    if enrollment_size < settings.utterances_per_model:
        log.warning(
            "The corpus has too few repetitions: reducing --enrollment to %d from %d.",
            enrollment_size,
            settings.utterances_per_model,
        )
    settings = replace(settings, utterances_per_model=enrollment_size)
    eligible_speakers = find_eligible_speakers(utterances, settings, enrollment_size)
    if len(eligible_speakers) < min_speaker_count:
        raise make_speaker_count_error(f"For {fold_count} folds", utterances, settings, min_speaker_count)
    gender_by_speaker = {utterance.speaker: utterance.gender for utterance in utterances}
    if ineligible_speakers := sorted(set(gender_by_speaker) - set(eligible_speakers)):
        log.warning(
            "%d speakers have too few recordings to be evaluated: %s.",
            len(ineligible_speakers),
            format_examples(ineligible_speakers),
        )

    shuffled_speakers = [
        eligible_speakers[index] for index in np.random.default_rng(settings.seed).permutation(len(eligible_speakers))
    ]
    splits = []
    for fold_index, eval_speakers in enumerate(
        _assign_speakers_to_folds(shuffled_speakers, gender_by_speaker, fold_count)
    ):
        remaining_utterances = [utterance for utterance in utterances if utterance.speaker not in eval_speakers]
        split = split_speakers(
            remaining_utterances, {"dev": dev_speaker_count}, replace(settings, seed=settings.seed + fold_index)
        )
        splits.append(split | {"eval": [utterance for utterance in utterances if utterance.speaker in eval_speakers]})
    return splits, settings


def pool_fold_protocols(protocols: Sequence[CorpusProtocol]) -> CorpusProtocol:
    """Return the concatenation of the folds' eval `protocols`, with a `fold` label on each test utterance."""
    tests = [
        replace(test, labels=(*test.labels, ("fold", str(fold_number))))
        for fold_number, protocol in enumerate(protocols, 1)
        for test in protocol.tests
    ]
    models = {model_id: utterances for protocol in protocols for model_id, utterances in protocol.models.items()}
    return CorpusProtocol(models, tests, Trials.from_concatenation([protocol.trials for protocol in protocols]))


def _assign_speakers_to_folds(
    speakers: Sequence[str], gender_by_speaker: dict[str, str], fold_count: int
) -> list[set[str]]:
    """Return the eval speakers of each fold.

    Each gender is distributed in groups of at least two, because a single speaker has no same-gender impostor.
    """
    fold_speakers: list[set[str]] = [set() for _ in range(fold_count)]
    for gender in sorted({gender_by_speaker[speaker] for speaker in speakers}):
        gender_speakers = [speaker for speaker in speakers if gender_by_speaker[speaker] == gender]
        group_count = min(fold_count, max(1, len(gender_speakers) // MIN_SPEAKERS_PER_SET))
        for group_index, fold in enumerate(sorted(fold_speakers, key=len)[:group_count]):
            fold.update(gender_speakers[group_index::group_count])
    if min(map(len, fold_speakers)) < MIN_SPEAKERS_PER_SET:  # too few speakers per gender: trials will cross genders
        return [set(speakers[fold::fold_count]) for fold in range(fold_count)]
    return fold_speakers
