"""Utterance metadata, audio file discovery and deduplication for data preparation."""

import hashlib
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory
from sayso.io.audio import AUDIO_SUFFIXES, AudioSource, read_audio_sources

log = logging.getLogger("sayso")

_MAX_LOGGED_EXCLUSIONS = 20  # per warning
_UNSAFE_PATH_PATTERN = re.compile(r"[|\s]$|[\r\n\ud800-\udfff]")  # surrogates encode bytes that are not valid UTF-8


class Segment(NamedTuple):
    """A time range and channel of a recording. Times are in seconds."""

    start: float = 0.0
    end: float | None = None  # None is the end of the recording
    channel: int | None = None  # zero-based


@dataclass(frozen=True, slots=True)
class Utterance:
    """Metadata of one utterance. An empty field means that the value is unknown."""

    id: str
    audio: str  # wav.scp entry
    speaker: str = ""
    text: str = ""
    gender: str = ""  # "m" or "f"
    session: str = ""
    labels: tuple[tuple[str, str], ...] = ()  # additional (name, value) pairs for report breakdowns
    prompt: str = ""  # test utterances only: the prompted text
    segment: Segment | None = None  # None selects the entire recording

    @property
    def source(self) -> AudioSource:
        """Return the AudioSource of the utterance. `audio` must be a file path."""
        return AudioSource(self.audio, False, *(self.segment or Segment()))


def make_id(*components: str) -> str:
    """Return `components` joined by hyphens. Whitespace, which Kaldi ids cannot contain, becomes an underscore."""
    return "-".join("_".join(component.split()) for component in components)


def make_wav_scp_entry(path: Path) -> str:
    """Return the wav.scp entry for `path`. Raise SaysoError if it would parse as a command or as several lines."""
    entry = os.path.abspath(path)
    if _UNSAFE_PATH_PATTERN.search(entry):
        raise SaysoError(
            f"File path {entry!r} is not a valid wav.scp entry: it ends in '|' or whitespace, or contains a line "
            "break or non-UTF-8 bytes. Rename the file."
        )
    return entry


def find_audio_files(directory: Path, suffixes: Iterable[str] = AUDIO_SUFFIXES) -> list[Path]:
    """Return the sorted paths under `directory`, searched recursively, that end in one of `suffixes`.

    Follow symlinks and skip hidden files, such as macOS's ._ metadata files. Log all other files; if `suffixes` is not
    the default, as for a corpus with a fixed layout, log only the other audio files.
    """
    if not is_directory(directory):
        raise SaysoError(
            f"{directory}: no such directory. Check --corpus against the layout in the recipe's README.md."
        )
    suffix_tuple, audio_paths, skipped_paths_by_suffix = tuple(suffixes), [], defaultdict(list)
    pending_directories = [(directory, frozenset({directory.resolve()}))]
    while pending_directories:
        parent, ancestors = pending_directories.pop()
        for entry in list(os.scandir(parent)):
            if entry.name.startswith("."):
                continue
            if entry.is_dir():
                if (resolved_path := Path(entry.path).resolve()) not in ancestors:
                    pending_directories.append((Path(entry.path), ancestors | {resolved_path}))
            elif entry.name.lower().endswith(suffix_tuple):
                audio_paths.append(entry.path)
            elif suffix_tuple == AUDIO_SUFFIXES or entry.name.lower().endswith(AUDIO_SUFFIXES):
                skipped_paths_by_suffix[os.path.splitext(entry.name)[1]].append(entry.path)
    if not audio_paths:
        raise SaysoError(f"{directory}: contains no audio file ({' '.join(sorted(suffix_tuple))}). Check --corpus.")
    for suffix, skipped_paths in sorted(skipped_paths_by_suffix.items()):
        log_exclusions(f"files with extension '{suffix}', which this recipe does not read", sorted(skipped_paths))
    return [Path(path) for path in sorted(audio_paths)]


def read_source_samples(sources: Sequence[AudioSource]) -> Iterator[Floats | SaysoError]:
    """Yield the samples of each of `sources`, or its SaysoError if it is unreadable."""
    for audio in tqdm(
        read_audio_sources(sources), "Reading audio", len(sources), unit=" files", disable=None, leave=False
    ):
        yield audio if isinstance(audio, SaysoError) else audio.samples


def drop_duplicate_and_unreadable_utterances(
    utterances: Sequence[Utterance], contents: Iterable[Floats | SaysoError]
) -> list[Utterance]:
    """Return `utterances` without those whose `contents` entry is an error or duplicates an earlier one.

    Duplicates would leak enrollment audio into the test set.
    """
    utterance_by_digest: dict[bytes, Utterance] = {}
    duplicates, read_errors = [], []
    for utterance, content in zip(utterances, contents):
        if isinstance(content, SaysoError):
            read_errors.append(str(content))
            continue
        original = utterance_by_digest.setdefault(
            hashlib.sha1(np.ascontiguousarray(content).tobytes()).digest(), utterance
        )
        if original is not utterance:
            duplicates.append(f"{utterance.id} = {original.id}")
    if len(read_errors) > len(utterances) / 2:
        raise SaysoError(
            f"{len(read_errors)} of {len(utterances)} recordings cannot be read. First error: {read_errors[0]}"
        )
    log_exclusions("recordings that cannot be read", read_errors)
    log_exclusions("recordings whose samples are identical to another recording's", duplicates)
    return list(utterance_by_digest.values())


def log_exclusions(description: str, excluded_items: list[str]) -> None:
    """Log one warning that lists the first `excluded_items`, if any. `description` is a plural noun phrase."""
    if excluded_items:
        overflow_lines = [f"and {len(excluded_items) - _MAX_LOGGED_EXCLUSIONS:,} more"] * (
            len(excluded_items) > _MAX_LOGGED_EXCLUSIONS
        )
        log.warning(
            "Excluded %d %s:\n  %s",
            len(excluded_items),
            description,
            "\n  ".join(excluded_items[:_MAX_LOGGED_EXCLUSIONS] + overflow_lines),
        )
