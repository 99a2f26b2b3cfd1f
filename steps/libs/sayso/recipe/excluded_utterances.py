"""Limits on unusable recordings, and their logging and storage."""

import logging
from collections.abc import Mapping
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.io.atomic import read_json, write_json
from sayso.io.tables import format_examples
from sayso.recipe.data import DataSplit

EXCLUDED_UTTERANCES_FILE = "left_out.json"  # utterance -> reason; stored with the stage's outputs
log = logging.getLogger("sayso")


def check_excluded_fraction(
    train_split: DataSplit, excluded_utterances: Mapping[str, str], max_fraction: float
) -> None:
    """Raise SaysoError if more than `max_fraction` of the training utterances, or all of them, are excluded."""
    utterance_count = len(train_split.utterances)
    if len(excluded_utterances) > max_fraction * utterance_count or len(excluded_utterances) == utterance_count:
        utterance = min(excluded_utterances)
        raise SaysoError(
            f"{train_split.data.get_location(utterance)}: '{utterance}' is unusable: "
            f"{excluded_utterances[utterance]}\n{len(excluded_utterances):,} of {utterance_count:,} training "
            f"recordings are unusable, and audio.max_left_out is {max_fraction:.0%}. Fix or remove them, or increase "
            "audio.max_left_out."
        )


def check_models_have_audio(enrollment_split: DataSplit, excluded_utterances: Mapping[str, str]) -> None:
    """Raise SaysoError if all utterances of some model are in `excluded_utterances`."""
    for model, model_utterances in enrollment_split.data.models.items():
        if all(utterance in excluded_utterances for utterance in model_utterances):
            raise make_no_usable_audio_error(enrollment_split, model, excluded_utterances[model_utterances[0]])


def make_no_usable_audio_error(enrollment_split: DataSplit, model: str, reason: str) -> SaysoError:
    return SaysoError(
        f"{enrollment_split.data.tables['model2utt'].where(model)}: model '{model}' has no usable audio ({reason}). "
        "Replace its recordings, or remove the model and its trials."
    )


def log_excluded_utterances(split: DataSplit, excluded_utterances: Mapping[str, str]) -> None:
    if excluded_utterances:
        utterances = sorted(excluded_utterances)
        consequence = "get the floor score" if split.role == "test" else "are excluded"
        log.warning(
            "Warning: %s: these utterances %s: %s. Reason for the first: %s",
            split.name,
            consequence,
            format_examples(utterances),
            excluded_utterances[utterances[0]],
        )


def write_excluded_utterances(directory: Path, excluded_utterances: Mapping[str, str]) -> None:
    write_json(directory / EXCLUDED_UTTERANCES_FILE, excluded_utterances)


def read_excluded_utterances(directory: Path) -> dict[str, str]:
    return read_json(directory / EXCLUDED_UTTERANCES_FILE)
