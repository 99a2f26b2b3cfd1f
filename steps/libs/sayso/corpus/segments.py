"""Parsing of the manifest columns that select a segment of a recording: start, end, duration and channel."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import product
from typing import NamedTuple

import numpy as np

from sayso.core.arrays import Bools, Floats
from sayso.core.errors import SaysoError
from sayso.corpus.utterance import Segment, log_exclusions
from sayso.io.audio import CORPUS_LIMITS, MAX_OVERSHOOT_SECONDS
from sayso.io.audio.formats import open_recording
from sayso.io.streams import open_file

log = logging.getLogger("sayso")

MIN_MEDIAN_SECONDS = 0.05  # a unit that gives a shorter median segment is implausible
DURATION_TOLERANCE_SECONDS = 0.06  # the minimum; more if the duration column is rounded more coarsely
INFERRED_UNITS = ("seconds", "milliseconds", "samples")
_SECONDS_PER_UNIT = {"minutes": 60.0, "seconds": 1.0, "milliseconds": 0.001}
_ROLES = {
    **dict.fromkeys(("start", "begin", "beginning", "beg", "onset", "from", "tmin", "xmin"), "start"),
    **dict.fromkeys(("end", "stop", "finish", "to", "until", "tmax", "xmax"), "end"),
    **dict.fromkeys(("duration", "dur", "length", "len", "num", "n"), "duration"),
    "offset": "offset",  # the start, or the end if there is an onset column
}
_UNITS = {
    **dict.fromkeys(("min", "mins", "minute", "minutes"), "minutes"),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "seconds"),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), "milliseconds"),
    **dict.fromkeys(("sample", "samples", "samp", "smp"), "samples"),
    **dict.fromkeys(("frame", "frames"), "frames"),  # audio, feature or video frames: the length is unknown
}
_QUALIFIER = "(?:segment|seg|utterance|utt|clip|chunk|audio|speech|turn|timestamp|time|position|pos|index|idx|in|at|t)*"
_UNIT = "|".join(_UNITS)
_TIME_HEADING = re.compile(f"{_QUALIFIER}({_UNIT})??({'|'.join(_ROLES)}){_QUALIFIER}({_UNIT})?{_QUALIFIER}")
_BOUNDARY_WORD = re.compile(r"(?<![a-z])(start|begin|onset|offset|end|stop)s?(?![a-z])")
_UNRELATED_WORD = re.compile(r"(?<![a-z])(date|day|month|year|age|utc|gmt|tz|timezone|dc|hz|db)(?![a-z])")
_NUMERIC_PREFIX = re.compile(r"(?![0-9]{1,4}([-/.])[0-9]{1,2}\1[0-9])-?[.,]?[0-9]")  # excludes dates
_CHANNEL_HEADING = re.compile("(audio)?(channel|chan|ch|side)(id|index|idx|number|num|no)?")
_CHANNEL_LETTERS = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_RATE_HEADING = re.compile("(sampl(e|ing)(rate|frequency)|sr|fs)(hz)?")
_DECIMAL = re.compile(r"-?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,2})?")
_CLOCK_TIME = re.compile(r"([0-9]{1,3}:)?[0-9]{1,3}:[0-5][0-9]([.,][0-9]+)?")
_GROUPED_DIGITS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")


class ManifestRecord(NamedTuple):
    location: str  # file:line
    audio_path: str
    cells: Mapping[str, str]  # the columns other than path, speaker, text, gender and session, by heading


class _AudioHeader(NamedTuple):
    sample_rate: int
    duration_seconds: float
    channel_count: int


class _TimeColumn(NamedTuple):
    heading: str
    units: Sequence[str]  # candidate units; only one if the heading or the cells specify it
    values: Floats  # (records,), NaN for an empty cell
    resolution: float  # the value of the least significant digit in the column, in the unit of `values`

    def get_resolution_seconds(self, unit: str) -> float:
        return self.resolution * _SECONDS_PER_UNIT.get(unit, 0.0)

    def to_seconds(self, unit: str, rates: Floats) -> Floats:
        return self.values / rates if unit == "samples" else self.values * _SECONDS_PER_UNIT[unit]


def read_segments(records: Sequence[ManifestRecord]) -> tuple[dict[int, Segment | None], set[str]]:
    """Return the segment of each usable record by index (None: the entire file), and the time column headings."""
    headings, channel_heading = _find_time_headings(records), _find_channel_heading(records)
    segments: dict[int, Segment | None] = dict.fromkeys(range(len(records)))
    if not headings and channel_heading is None:
        return segments, set()
    headers, errors = _read_audio_headers(records)
    indices = [index for index, record in enumerate(records) if record.audio_path in headers]
    readable_records = [records[index] for index in indices]
    record_headers = [headers[record.audio_path] for record in readable_records]
    channels = _parse_channels(readable_records, record_headers, channel_heading)
    if not headings.keys() & {"start", "end"}:
        if headings and readable_records:
            _check_recording_durations(readable_records, record_headers, headings["duration"])
        channel_segments = (None if channel is None else Segment(channel=channel) for channel in channels)
        return segments | dict(zip(indices, channel_segments)), set()
    if len(errors) > len(headers):
        raise SaysoError(
            f"{len(errors)} of {len(errors) + len(headers)} recordings cannot be read. First error: {errors[0]}"
        )
    log_exclusions("recordings that cannot be read", errors)
    times = _resolve_times(readable_records, record_headers, headings)
    timed_segments = (
        Segment(start, None if math.isnan(end) else end, channel) for (start, end), channel in zip(times, channels)
    )
    return dict(zip(indices, timed_segments)), set(headings.values())


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _parse_heading(heading: str) -> tuple[str, str | None] | None:
    """Return the role word and unit of a `heading` such as start_ms, or None if it is not a time column."""
    if not (match := _TIME_HEADING.fullmatch(_normalize_heading(heading)[:100])):
        return None
    unit = _UNITS.get(match[1] or match[3])
    return None if match[2] in ("n", "num") and unit not in ("samples", "frames") else (match[2], unit)


def _is_time_valued(records: Sequence[ManifestRecord], heading: str) -> bool:
    cells = [record.cells[heading] for record in records if record.cells[heading]]
    return bool(cells) and all(_DECIMAL.fullmatch(cell) or _CLOCK_TIME.fullmatch(cell) for cell in cells)


def _find_time_headings(records: Sequence[ManifestRecord]) -> dict[str, str]:
    """Return the headings of the start, end and duration columns, by role."""
    location = records[0].location
    role_words = {}
    for heading in records[0].cells:
        words = re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).casefold()
        if parsed := _parse_heading(heading):
            if any(_NUMERIC_PREFIX.match(record.cells[heading]) for record in records):
                role_words[heading] = parsed[0]
        elif _BOUNDARY_WORD.search(words) and not _UNRELATED_WORD.search(words) and _is_time_valued(records, heading):
            raise SaysoError(
                f"{location}: column '{heading}' may be a segment boundary, but its role is unknown. Rename it to "
                "start_s, end_s, start_ms, end_ms, start_sample or end_sample, or to an unrelated name."
            )
    if list(role_words.values()) in (["from"], ["to"]):  # a boundary only in combination with another column
        return {}
    if all(_ROLES[word] == "duration" for word in role_words.values()):
        # `length` may be the text length, and `speech_duration` excludes silence.
        durations = (heading for heading in role_words if not re.search("len|speech", heading.casefold()))
        return next(({"duration": heading} for heading in durations if _is_time_valued(records, heading)), {})
    headings: dict[str, str] = {}
    for heading, word in role_words.items():
        role = _ROLES[word].replace("offset", "end" if "onset" in role_words.values() else "start")
        if headings.setdefault(role, heading) != heading:
            raise SaysoError(
                f"{location}: columns '{headings[role]}' and '{heading}' both specify the {role}. Delete or rename one."
            )
    return headings


def _find_channel_heading(records: Sequence[ManifestRecord]) -> str | None:
    """Return the heading of the channel index column, or None. Values such as `telephone` are labels, not indices."""
    for heading in records[0].cells:
        if _CHANNEL_HEADING.fullmatch(_normalize_heading(heading)):
            cells = {record.cells[heading].casefold() for record in records}
            if any(cell in _CHANNEL_LETTERS or cell.isdecimal() for cell in cells):
                return heading
    return None


def _read_audio_headers(records: Sequence[ManifestRecord]) -> tuple[dict[str, _AudioHeader], list[str]]:
    """Return the audio header of each readable recording by path, and the error messages of the unreadable ones."""
    headers, errors, limits = {}, [], CORPUS_LIMITS._replace(max_seconds=math.inf)
    for path in dict.fromkeys(record.audio_path for record in records):
        try:
            with open_file(path, buffering=0) as stream, closing(open_recording(stream, path, limits)) as recording:
                headers[path] = _AudioHeader(
                    recording.sample_rate, recording.frame_count / recording.sample_rate, recording.channel_count
                )
        except SaysoError as error:
            errors.append(str(error))
    return headers, errors


def _parse_channels(
    records: Sequence[ManifestRecord], headers: Sequence[_AudioHeader], heading: str | None
) -> list[int | None]:
    """Return the zero-based channel of each record; None for a mono recording or an empty cell."""
    if heading is None:
        return [None] * len(records)
    cells = [record.cells[heading].casefold() * (header.channel_count > 1) for record, header in zip(records, headers)]
    is_zero_based = "0" in cells
    equals_count = {cell == str(header.channel_count) for cell, header in zip(cells, headers) if cell}
    is_one_based = not is_zero_based and len(equals_count) == 2  # if all cells equal it, they may be channel counts
    channels = []
    for record, header, cell in zip(records, headers, cells):
        channel = _CHANNEL_LETTERS.get(cell)
        if re.fullmatch("[0-9]{1,4}", cell) and (is_zero_based or is_one_based):
            channel = int(cell) - is_one_based
        if cell and (channel is None or not 0 <= channel < header.channel_count):
            raise SaysoError(
                f"{record.location}: {heading} '{cell}' does not identify one of the recording's "
                f"{header.channel_count} channels; indices may be zero-based or one-based, or the column may be a "
                "channel count. Use left or right, or rename the column if it does not select a channel."
            )
        channels.append(channel)
    return channels


def _parse_time_column(records: Sequence[ManifestRecord], heading: str) -> _TimeColumn:
    _, unit = _parse_heading(heading) or ("", None)
    if unit == "frames":
        raise SaysoError(
            f"{records[0].location}: the frame length of column '{heading}' is unknown. If its values are samples, "
            "replace `frame` with `sample` in the heading; otherwise convert them to seconds."
        )
    values = np.full(len(records), np.nan)
    for index, record in enumerate(records):
        cell = record.cells[heading]
        grouped_digits_match = _GROUPED_DIGITS.fullmatch(cell)
        if (
            grouped_digits_match
            and unit != "seconds"
            and (grouped_digits_match[1] == "," or unit in ("samples", "milliseconds"))
        ):
            raise SaysoError(
                f"{record.location}: {heading} '{cell}' is ambiguous: '{grouped_digits_match[1]}' may be a decimal or "
                "a thousands separator. Use a format such as 1500 or 1.5."
            )
        if _CLOCK_TIME.fullmatch(cell) and unit in (None, "seconds"):
            clock_fields = reversed(cell.replace(",", ".").split(":"))
            values[index], unit = sum(float(field) * 60**power for power, field in enumerate(clock_fields)), "seconds"
        elif _DECIMAL.fullmatch(cell):
            values[index] = float(cell.replace(",", "."))
        elif cell:
            raise SaysoError(
                f"{record.location}: {heading} '{cell}' is not a valid time. Use a format such as 1.5 or 0:01:02.5, "
                "or rename the column if it does not select a segment."
            )
    decimal_count = max(len(re.sub("^[^.,]*[.,]?", "", record.cells[heading])) for record in records)
    return _TimeColumn(heading, [unit] if unit else INFERRED_UNITS, values, 10.0**-decimal_count)


def _get_sample_rates(records: Sequence[ManifestRecord], headers: Sequence[_AudioHeader]) -> Floats:
    """Return each record's sample rate in Hz, from the sample_rate column or else from the audio header."""
    heading = next((name for name in records[0].cells if _RATE_HEADING.fullmatch(_normalize_heading(name))), "")
    matches = (re.fullmatch(r"([1-9][0-9]{3,5})(\.0*)?", record.cells.get(heading, "")) for record in records)
    return np.array([int(match[1]) if match else header.sample_rate for match, header in zip(matches, headers)], float)


def _check_recording_durations(
    records: Sequence[ManifestRecord], headers: Sequence[_AudioHeader], heading: str
) -> None:
    """Raise SaysoError if duration column `heading`, which has no start column, is shorter than a recording."""
    if "frame" in heading.casefold():  # the frame length is unknown
        return
    # 2,400 is the same duration as decimal seconds and as grouped milliseconds.
    separator = "" if (_parse_heading(heading) or ("", None))[1] in ("samples", "milliseconds") else "."
    cells = (record.cells[heading] for record in records)
    cells = (re.sub("[.,]", separator, cell) if _GROUPED_DIGITS.fullmatch(cell) else cell for cell in cells)
    normalized_records = [record._replace(cells={heading: cell}) for record, cell in zip(records, cells)]
    column, rates = _parse_time_column(normalized_records, heading), _get_sample_rates(records, headers)
    column.values[column.values <= 0] = np.nan  # placeholders for an unknown duration
    recording_seconds = np.array([header.duration_seconds for header in headers])
    differences = {unit: recording_seconds - column.to_seconds(unit, rates) for unit in column.units}
    unit = min(differences, key=lambda unit: float(np.nansum(np.abs(differences[unit]))))
    tolerance_seconds = max(MAX_OVERSHOOT_SECONDS, column.get_resolution_seconds(unit))  # it may be rounded down
    if len(indices := np.flatnonzero(differences[unit] > tolerance_seconds)):
        record = records[indices[0]]
        raise SaysoError(
            f"{record.location}: {heading} '{record.cells[heading]}' is shorter than the recording "
            f"({recording_seconds[indices[0]]:g} s), and there is no start column. Add an offset column to select "
            f"segments, or delete '{heading}' to use entire recordings."
        )


class _Interpretation(NamedTuple):
    """The segments that result from one choice of units. Arrays have shape (records,)."""

    description: str
    starts: Floats
    ends: Floats  # NaN for the end of the recording
    median_seconds: float
    is_in_range: Bools
    is_consistent: Bools  # the duration column agrees with the start and the end
    units: Mapping[str, str]  # by role


def _interpret_times(
    columns: Mapping[str, _TimeColumn], units: Mapping[str, str], rates: Floats, recording_seconds: Floats
) -> _Interpretation:
    seconds = {role: np.full(len(rates), np.nan) for role in ("start", "end", "duration")}
    seconds |= {role: column.to_seconds(units[role], rates) for role, column in columns.items()}
    starts, ends, durations = np.nan_to_num(seconds["start"]), seconds["end"], seconds["duration"]
    ends = np.where(np.isnan(ends), starts + durations, ends)
    if "end" in columns:
        ends[columns["end"].values == -1] = np.nan  # as in Kaldi
    effective_ends = np.where(np.isnan(ends), recording_seconds, ends)
    is_in_range = (starts >= 0) & (starts < np.minimum(effective_ends, recording_seconds))
    is_in_range &= effective_ends <= recording_seconds + MAX_OVERSHOOT_SECONDS
    # SpeechBrain's VoxCeleb manifests give the duration of the entire recording on each segment's row.
    deviations = np.minimum(np.abs(effective_ends - starts - durations), np.abs(recording_seconds - durations))
    description = ", ".join(f"'{column.heading}' in {units[role]}" for role, column in columns.items())
    median_seconds = float(np.median(effective_ends - starts))
    resolution_seconds = columns["duration"].get_resolution_seconds(units["duration"]) if "duration" in columns else 0.0
    is_consistent = ~(deviations > max(DURATION_TOLERANCE_SECONDS, 0.51 * resolution_seconds))
    return _Interpretation(description, starts, ends, median_seconds, is_in_range, is_consistent, units)


def _list_unit_choices(columns: Mapping[str, _TimeColumn]) -> list[dict[str, str]]:
    """Return the candidate role-to-unit mappings. Only a duration next to an end column may have a different unit."""
    choices = []
    linked_roles = [role for role in columns if role != "duration" or "end" not in columns]
    has_stated_unit = any(len(columns[role].units) == 1 for role in linked_roles)
    for combination in product(*(column.units for column in columns.values())):
        units = dict(zip(columns, combination))
        has_fractional_samples = any(
            units[role] == "samples" and len(column.units) > 1 and (column.values % 1 > 0).any()
            for role, column in columns.items()
        )
        if not has_fractional_samples and (has_stated_unit or len({units[role] for role in linked_roles}) == 1):
            choices.append(units)
    # `start_ms,end` is in milliseconds throughout, but `start_sample,duration` may mix units.
    if "end" in columns and "start" in columns:
        return [units for units in choices if units["start"] == units["end"]] or choices
    return choices


def _resolve_times(
    records: Sequence[ManifestRecord], headers: Sequence[_AudioHeader], headings: Mapping[str, str]
) -> list[list[float]]:
    """Return each record's start and end in seconds. An unspecified unit must be the only one valid for the audio."""
    columns = {role: _parse_time_column(records, heading) for role, heading in headings.items()}
    if "start" in columns and (end_column := columns.get("end") or columns.get("duration")):
        start_column = columns["start"]
        is_incomplete = np.isnan(start_column.values) != np.isnan(end_column.values)
        if is_incomplete.any():
            raise SaysoError(
                f"{records[is_incomplete.argmax()].location}: only one of '{start_column.heading}' and "
                f"'{end_column.heading}' is empty. Set it, or clear both to use the entire recording."
            )
    rates, recording_seconds = (
        _get_sample_rates(records, headers),
        np.array([header.duration_seconds for header in headers]),
    )
    candidates = [_interpret_times(columns, units, rates, recording_seconds) for units in _list_unit_choices(columns)]
    is_timed = ~np.isnan([column.values for column in columns.values()]).all(axis=0)

    def count_valid_rows(candidate: _Interpretation) -> int:
        return int((candidate.is_in_range & candidate.is_consistent)[is_timed].sum())

    # Use a majority vote, so that one invalid row is reported instead of selecting a smaller unit for all rows.
    plausible = [candidate for candidate in candidates if candidate.median_seconds >= MIN_MEDIAN_SECONDS]
    valid_candidates = [candidate for candidate in plausible if 2 * count_valid_rows(candidate) >= is_timed.sum()]
    remedy = "State the unit in the headings, as in start_s, start_ms or start_sample."
    if len(candidates) > 1 and not valid_candidates:
        raise SaysoError(
            f"{records[0].location}: columns {', '.join(map(repr, headings.values()))} do not give segments within "
            f"the recordings in seconds, milliseconds or samples. Correct the values. {remedy}"
        )
    selected, *alternatives = valid_candidates or candidates
    times = np.column_stack([selected.starts, selected.ends])
    for alternative in alternatives:
        if not np.array_equal(times, np.column_stack([alternative.starts, alternative.ends]), equal_nan=True):
            raise SaysoError(
                f"{records[0].location}: the time unit is ambiguous: the recordings fit both {selected.description} "
                f"and {alternative.description}. {remedy}"
            )
    is_unit_unstated = all(len(column.units) > 1 for column in columns.values())
    fits_frames = not (10 * times > recording_seconds[:, None] + MAX_OVERSHOOT_SECONDS).any()
    if is_unit_unstated and {*selected.units.values()} == {"milliseconds"} and fits_frames:
        raise SaysoError(
            f"{records[0].location}: the time unit is ambiguous: the recordings fit both {selected.description} and "
            f"10 ms frames. {remedy}"
        )
    if not (is_valid := selected.is_in_range & selected.is_consistent).all():
        index = int(is_valid.argmin())
        problem = "disagrees with the duration" if selected.is_in_range[index] else "is not within the recording"
        raise SaysoError(
            f"{records[index].location}: the segment from {times[index, 0]:g} to "
            f"{np.nan_to_num(times[index, 1], nan=recording_seconds[index]):g} s {problem} ({selected.description}; "
            f"the recording has {recording_seconds[index]:g} s). Correct or delete the row."
        )
    log.info("Read %s segments, with %s.", f"{len(records):,}", selected.description)
    return times.round(7).tolist()
