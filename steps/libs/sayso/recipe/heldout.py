"""A dev set held out from the training speakers, for data trees without a usable one."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_low

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.core.paths import is_file
from sayso.corpus.protocol import (
    ProtocolSettings,
    choose_enrollment_size,
    choose_set_size,
    clear_unusable_sessions,
    make_protocol,
    make_speaker_count_error,
    split_speakers,
)
from sayso.corpus.tree import write_protocol_lists
from sayso.corpus.utterance import Utterance, drop_duplicate_and_unreadable_utterances, read_source_samples
from sayso.io.data.directory import DataDir
from sayso.io.data.edit import DataTables
from sayso.io.data.tree import find_sets
from sayso.io.kaldi.archive import read_entries
from sayso.io.tables import Table, read_table

log = logging.getLogger("sayso")

MAX_SPEAKERS = 150
MAX_TRIALS = 300_000
REMEDY = "Alternatively, add a labelled dev set (dev_enroll and dev_test), or use a system without fusion."


def compute_median_enrollment_size(data_root: Path) -> int:
    """Return the median number of recordings per model in `data_root`. Dev must match it, as scores rise with it."""
    model2utt_paths = (data_root / f"{name}_enroll" / "model2utt" for name in find_sets(data_root))
    sizes = [
        len(set(utterance_list.split()))
        for path in model2utt_paths
        if is_file(path)
        for utterance_list in read_table(path).values()
    ]
    return max(1, median_low(sizes)) if sizes else ProtocolSettings.utterances_per_model


def write_heldout_split(
    train: DataDir,
    output_directory: Path,
    *,
    is_text_dependent: bool,
    min_speakers: int,
    seed: int,
    recordings_per_model: int,
    is_prompted: bool = False,
) -> None:
    """Write train, dev_enroll and dev_test to `output_directory`. At least `min_speakers` have target trials in dev."""
    if is_text_dependent and train.text is None:
        raise SaysoError(
            f"{train.path}: the text file is missing, and a text-dependent dev set requires it. Add one. {REMEDY}"
        )
    settings = ProtocolSettings(is_text_dependent, recordings_per_model, max_trials=MAX_TRIALS, seed=seed)
    if is_prompted:  # no wrong-prompt trials, which would need a second id per recording
        settings = replace(settings, is_text_dependent=False, is_prompted=True, trial_types=("TC", "IC"))
    utterances = clear_unusable_sessions(_list_utterances(train))
    dev_speaker_count = choose_set_size(
        utterances, settings, set_count=1, min_speaker_count=min_speakers, max_speaker_count=MAX_SPEAKERS
    )
    if (speaker_count := len(set(train.speaker_by_utterance.values()))) < 2 * dev_speaker_count:
        raise SaysoError(
            f"{train.path}: holding out {dev_speaker_count} of {speaker_count} speakers as dev leaves too few to train "
            f"on. At least {2 * dev_speaker_count} speakers are required. {REMEDY}"
        )
    try:
        sets = split_speakers(utterances, {"dev": dev_speaker_count}, settings)
        dev_utterances = drop_duplicate_and_unreadable_utterances(sets["dev"], _read_utterance_data(train, sets["dev"]))
        settings = replace(
            settings,
            utterances_per_model=choose_enrollment_size(
                dev_utterances, settings, max(min_speakers, dev_speaker_count * 3 // 4)
            ),
        )
        protocol = make_protocol("dev", dev_utterances, settings)
        if len({model_utterances[0].speaker for model_utterances in protocol.models.values()}) < min_speakers:
            raise make_speaker_count_error(
                "After duplicate and unreadable recordings are excluded", dev_utterances, settings, min_speakers
            )
    except SaysoError as error:
        raise SaysoError(f"{train.path}: no dev set can be held out. {error} {REMEDY}") from error

    log.info("Holding out %d of the %d training speakers as the dev set.", dev_speaker_count, speaker_count)
    tables = DataTables.from_directory(train.path).tables
    # utt2session is dropped because the report adds a breakdown for each utt2NAME table of the tests.
    source_tables = DataTables(
        {name: table for name, table in tables.items() if name not in ("utt2session", "model2utt")}
    )
    for name, members in (
        ("train", sets["train"]),
        ("dev_enroll", protocol.enrollment()),
        ("dev_test", protocol.tests),
    ):
        source_tables.select_utterances([utterance.id for utterance in members]).write_directory(
            output_directory / name
        )
    write_protocol_lists(output_directory, "dev", protocol)


def _list_utterances(train: DataDir) -> list[Utterance]:
    text, sessions = train.text or Table(), train.load_labels().get("session", {})
    return [
        Utterance(
            utterance_id,
            "",
            speaker,
            text.get(utterance_id, ""),
            train.gender_by_speaker.get(speaker, ""),
            sessions.get(utterance_id, ""),
        )
        for utterance_id, speaker in train.speaker_by_utterance.items()
    ]


def _read_utterance_data(train: DataDir, utterances: Sequence[Utterance]) -> Iterator[Floats | SaysoError]:
    if train.feats is not None and train.audio is None:
        return read_entries([train.feats[utterance.id] for utterance in utterances])
    assert train.audio is not None  # a data directory has audio or features
    return read_source_samples([train.audio[utterance.id] for utterance in utterances])
