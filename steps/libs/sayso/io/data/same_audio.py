"""Detection of utterances that have the same audio under different ids, without decoding."""

import math
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from sayso.io.data.directory import DataDir
from sayso.io.fingerprints import compute_file_checksum
from sayso.io.kaldi.archive import split_location

MIN_OVERLAP_FRACTION = 0.5  # of the shorter segment; adjacent segments often overlap in their padding
_PROBE_BYTES = 256


class UtteranceReference(NamedTuple):
    """An utterance in a data directory."""

    data_dir: DataDir
    utterance: str

    def __str__(self) -> str:
        return f"'{self.utterance}' ({self.data_dir.get_location(self.utterance)})"


class _Span(NamedTuple):
    start: float
    end: float
    channel: int | None  # None selects all channels


def find_duplicate_audio(references: Iterable[UtteranceReference]) -> Iterator[list[UtteranceReference]]:
    """Yield groups of `references` that have the same audio.

    That is the same file, file content, command or archive record, with segments that overlap by at least
    MIN_OVERLAP_FRACTION.
    """
    references = list(references)
    sources = [
        reference.data_dir.audio.get(reference.utterance) if reference.data_dir.audio else None
        for reference in references
    ]
    canonical_paths = _find_canonical_paths(
        {source.path_or_command for source in sources if source and not source.is_command}
    )
    resolve_path = cache(os.path.realpath)

    def get_recording_key(index: int) -> Hashable:
        if source := sources[index]:
            name = source.path_or_command
            return (
                (" ".join(name.split()), "|")
                if source.is_command
                else (canonical_paths.get(name, name), source.byte_offset)
            )
        data_dir, utterance = references[index]
        if not (data_dir.feats and data_dir.feats.get(utterance)):
            return index
        archive, *record_location = split_location(data_dir.feats[utterance])
        return resolve_path(archive), *record_location

    def get_span(index: int) -> _Span:
        source = sources[index]
        return (
            _Span(source.start_seconds, source.end_seconds or math.inf, source.channel)
            if source
            else _Span(0, math.inf, None)
        )

    for indices in group_duplicates(range(len(references)), get_recording_key):
        by_span = defaultdict(list)
        for index in indices:
            by_span[get_span(index)].append(references[index])
        yield from (group for group in by_span.values() if len(group) > 1)
        yield from (by_span[first] + by_span[second] for first, second in _find_overlapping_spans(by_span))


def group_duplicates[Member](members: Iterable[Member], key: Callable[[Member], Hashable]) -> list[list[Member]]:
    """Return the groups of two or more `members` that have the same `key(member)`."""
    groups = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return [group for group in groups.values() if len(group) > 1]


def _find_overlapping_spans(spans: Iterable[_Span]) -> Iterator[tuple[_Span, _Span]]:
    """Yield the pairs of `spans` on a common channel that overlap by at least MIN_OVERLAP_FRACTION."""
    active_spans: list[_Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        active_spans = [earlier for earlier in active_spans if earlier.end > span.start]
        for earlier in active_spans:
            min_duration = min(span.end - span.start, earlier.end - earlier.start)
            same_channel = span.channel == earlier.channel or None in (span.channel, earlier.channel)
            if same_channel and min(span.end, earlier.end) - span.start >= MIN_OVERLAP_FRACTION * min_duration:
                yield earlier, span
        active_spans.append(span)


def _find_canonical_paths(paths: Iterable[str]) -> dict[str, str]:
    """Map each of `paths` that has a byte-identical copy to one canonical path.

    A file is hashed only if its size and middle bytes match those of another.
    """
    sizes = {path: size for path in paths if (size := _get_file_size(path))}
    groups = group_duplicates(sizes, sizes.__getitem__)
    for key in (lambda path: _read_middle_bytes(path, sizes[path]), compute_file_checksum):
        groups = [subgroup for group in groups for subgroup in group_duplicates(group, key)]
    return {path: group[0] for group in groups for path in group}


def _get_file_size(path: str) -> int:
    """Return the size of `path` in bytes, or 0 unless it is a regular file. Reading a named pipe would consume it."""
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _read_middle_bytes(path: str, size: int) -> Hashable:
    """Return _PROBE_BYTES bytes from offset `size // 2` of `path`, or `path` itself if it is unreadable."""
    try:
        descriptor = os.open(path, os.O_RDONLY)  # a file object would double the cost
        try:
            return os.pread(descriptor, _PROBE_BYTES, size // 2)
        finally:
            os.close(descriptor)
    except OSError:
        return path
