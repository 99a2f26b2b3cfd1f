"""Selection of subsets of a data directory's utterances."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from sayso.core.errors import SaysoError
from sayso.io.audio import read_duration
from sayso.io.data.directory import read_data_dir
from sayso.io.data.edit import DataTables
from sayso.io.kaldi.archive import read_script
from sayso.io.tables import Table, format_examples, read_lines
from sayso.io.trials.columns import parse_float_or_nan

log = logging.getLogger("sayso")


def select_evenly_spaced_utterances(utterances: Sequence[str], count: int) -> list[str]:
    """Return at most `count` of `utterances`, at evenly spaced indices."""
    count = min(count, len(utterances))
    return [utterances[index * len(utterances) // count] for index in range(count)]


def sample_utterances_by_speaker(data: DataTables, count: int, seed: int) -> list[str]:
    """Return all utterances of randomly drawn speakers, until there are at least `count`."""
    speaker_groups = list(data.group_by_speaker().values())
    selected_ids: list[str] = []
    for index in np.random.default_rng(seed).permutation(len(speaker_groups)):
        if len(selected_ids) < count:
            selected_ids += speaker_groups[index]
    return selected_ids


def select_shortest_utterances(data: DataTables, directory: Path, count: int) -> list[str]:
    """Return the `count` shortest utterances of `data`, which was read from `directory`."""
    utterances, lengths = data.utterances, _read_lengths(data, directory)
    return sorted(utterances, key=lengths.__getitem__)[:count]


def _read_lengths(data: DataTables, directory: Path) -> dict[str, float]:
    """Return each utterance's length in frames or seconds, from the source that is fastest to read."""
    for name in ("utt2num_frames", "utt2dur"):
        lengths = {key: parse_float_or_nan(data.tables.get(name, Table()).get(key, "")) for key in data.utterances}
        if np.isfinite(list(lengths.values())).all():
            return lengths
    if audio := read_data_dir(directory).audio:
        return {key: read_duration(source) for key, source in audio.items()}
    return {key: len(matrix) for key, matrix in read_script(data.tables["feats.scp"])}


def select_listed_utterances(data: DataTables, path: Path, by_speaker: bool) -> list[str]:
    """Return the utterances in the first column of `path` or, if `by_speaker`, those of the speakers in it."""
    groups = data.group_by_speaker() if by_speaker else {key: [key] for key in data.utterances}
    names = list(dict.fromkeys(line.split()[0] for _, line in read_lines(path)))
    unknown_names = [name for name in names if name not in groups]
    if len(unknown_names) == len(names):
        role = "speaker" if by_speaker else "utterance"
        raise SaysoError(f"{path}: the list contains no {role} of the data directory. Write one {role} id per line.")
    if unknown_names:
        log.warning(f"{path}: skipping ids that are not in the data directory: {format_examples(unknown_names)}.")
    return [key for name in names for key in groups.get(name, [])]


def split_utterances(data: DataTables, count: int, by_speaker: bool) -> list[list[str]]:
    """Return `count` non-empty splits of about equal size. If `by_speaker`, each speaker is in a single split."""
    groups = list(data.group_by_speaker().values()) if by_speaker else [[key] for key in data.utterances]
    if not 1 <= count <= len(groups):
        unit, remedy = ("speakers", ", or add --per-utt") if by_speaker else ("utterances", "")
        raise SaysoError(
            f"Cannot divide {len(groups):,} {unit} into {count} splits. "
            f"Use a count in the range 1 to {len(groups)}{remedy}."
        )
    sizes = np.array([len(group) for group in groups])
    midpoints = np.cumsum(sizes) - sizes / 2
    steps = np.arange(count + 1)
    boundaries = np.searchsorted(midpoints, steps * sizes.sum() / count)
    boundaries = np.maximum.accumulate((boundaries - steps).clip(0, len(groups) - count)) + steps  # strictly increasing
    return [[key for group in groups[start:end] for key in group] for start, end in pairwise(boundaries)]
