"""Readers for user recordings that are listed in a CSV or TSV manifest, or organized in speaker directories."""

import csv
import io
import logging
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Final

from sayso.core.errors import SaysoError
from sayso.core.paths import is_file
from sayso.corpus.segments import ManifestRecord, read_segments
from sayso.corpus.utterance import Segment, Utterance, find_audio_files, log_exclusions, make_id, make_wav_scp_entry
from sayso.io.data import directory
from sayso.io.streams import open_file
from sayso.io.tables import decode_text, format_examples

log = logging.getLogger("sayso")

# Headings are compared in lower case, without spaces or punctuation. If several aliases match, the first is used.
COLUMN_HEADINGS = {
    "path": (
        *("path", "filepath", "audiopath", "audiofilepath", "wavpath"),
        *("file", "filename", "audiofile", "wavfile", "wavfilename", "audio", "wav"),
    ),
    "speaker": ("speaker", "speakerid", "spk", "spkid", "clientid", "speakername", "talker"),
    "text": ("text", "phrase", "passphrase", "transcript", "transcription", "sentence", "prompt"),
    "gender": ("gender", "sex"),
    "session": ("session", "sessionid"),
}
GENDERS = {
    **directory.GENDERS,
    **dict.fromkeys(("man", "masculine", "malemasculine"), "m"),
    **dict.fromkeys(("woman", "feminine", "femalefeminine"), "f"),
}
# Not applied to the speaker and text columns.
MISSING_VALUES = {"", "-", "--", "–", "—", "?", "n/a", "#n/a", "na", "nan", "null", "none", "unknown"}

RESERVED_LABEL_NAMES = (*directory.NON_LABEL_TABLE_SUFFIXES, "fold")  # utt2NAME tables that are not user labels
MAX_LABEL_NAME_LENGTH = 50  # characters
KNOWN_COLUMN_NAMES = ", ".join(COLUMN_HEADINGS)
_NUMBER_PATTERN = re.compile(r"[-+]?[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?")

type ManifestRow = dict[str, str]  # every column of COLUMN_HEADINGS, and other columns by breakdown name


def read_manifest(path: Path) -> list[Utterance]:
    """Return the utterances of the CSV or TSV file `path`.

    The columns path and speaker are required; text, gender, session and others are optional.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise SaysoError(
            f"{path}: {path.suffix} workbooks are not supported. Export the sheet as 'CSV UTF-8' and pass that file."
        )
    rows, records = [], []
    for location, row, other_cells in _read_rows(path):
        for column in ("path", "speaker"):
            if not row[column]:
                raise SaysoError(f"{location}: column '{column}' is empty. Set it on every row, or delete the row.")
        rows.append(row | {"path": make_wav_scp_entry(_find_file(path.parent, row["path"], location))})
        records.append(ManifestRecord(location, rows[-1]["path"], other_cells))
    if not rows:
        raise SaysoError(f"{path}: the manifest has no data rows after the header. Add one row for each recording.")
    segments, segment_headings = read_segments(records)
    label_names = _assign_label_names([heading for heading in records[0].cells if heading not in segment_headings])
    first_indices: dict[tuple[str, Segment | None], int] = {}
    duplicate_rows = []
    for index, segment in segments.items():
        location, entry, label_cells = records[index]
        rows[index] |= {name: label_cells[heading] for name, heading in label_names.items()}
        if (first_index := first_indices.setdefault((entry, segment), index)) != index:
            if rows[first_index] != rows[index]:
                raise SaysoError(
                    f"{location}: {'this segment of ' * bool(segment)}{entry} is also listed at "
                    f"{records[first_index].location} with different column values. Delete one row, or specify "
                    "distinct segments in columns start_s and end_s."
                )
            duplicate_rows.append(f"{location} = {records[first_index].location}")
    log_exclusions("duplicate rows", duplicate_rows)
    indices = {records[index].location: index for index in first_indices.values()}
    return make_utterances_from_rows(
        {location: rows[index] for location, index in indices.items()},
        {location: segments[index] for location, index in indices.items()},
    )


def _assign_label_names(headings: list[str]) -> dict[str, str]:
    """Return a mapping from unique breakdown name to heading for `headings`."""
    names: dict[str, str] = {}
    for column_number, heading in enumerate(headings, 1):
        if name := _make_label_name(heading):
            names[f"{name}_{column_number}" if name in names else name] = heading
    return names


def make_utterances_from_rows(
    rows: dict[str, ManifestRow], segments: dict[str, Segment | None] | None = None
) -> list[Utterance]:
    """Return the utterances of `rows`. `rows` and `segments` are keyed by the location used in error messages."""
    for column in ("text", "session"):
        empty_locations = [location for location, row in rows.items() if not row[column]]
        if 0 < len(empty_locations) < len(rows):
            raise SaysoError(
                f"{empty_locations[0]}: column '{column}' is empty on this row and {len(empty_locations) - 1} others, "
                "but not on all rows. Set the missing values, or delete the rows or the column."
            )
    _check_spellings(rows)
    gender_by_speaker, labels = _resolve_genders(rows), _extract_labels(rows)
    utterances = []
    for location, row in rows.items():
        known_fields = (make_id(row["speaker"]), row["text"], gender_by_speaker.get(row["speaker"], ""), row["session"])
        utterances.append(
            Utterance("", row["path"], *known_fields, labels[location], segment=(segments or {}).get(location))
        )
    return _assign_utterance_ids(utterances)


def resolve_column_name(heading: str) -> str:
    """Return the COLUMN_HEADINGS key that `heading` is an alias of, or else its breakdown name."""
    matching_columns = (
        column for column, headings in COLUMN_HEADINGS.items() if _normalize_heading(heading) in headings
    )
    return next(matching_columns, _make_label_name(heading))


def _make_label_name(heading: str) -> str:
    """Return `heading` as a label name that is valid in a file name and is not reserved."""
    name = "_".join(re.findall(r"[^\W_]+", normalize_text(heading).casefold()))[:MAX_LABEL_NAME_LENGTH]
    return f"{name}_label" if name in (*COLUMN_HEADINGS, *RESERVED_LABEL_NAMES) else name


def _extract_labels(rows: dict[str, ManifestRow]) -> dict[str, tuple[tuple[str, str], ...]]:
    """Return each row's (name, value) labels from the extra columns whose values are numeric or categorical.

    Columns whose values rarely repeat, such as comments and ids, are ignored.
    """
    values_by_label, ignored_columns = {}, []
    for name in [name for name in next(iter(rows.values())) if name not in COLUMN_HEADINGS]:
        cells = {location: row[name] for location, row in rows.items() if row[name]}
        key_by_cell = {cell: _make_group_key(cell) for cell, _ in Counter(cells.values()).most_common()}
        spelling_by_key = {key: cell for cell, key in reversed(key_by_cell.items())}  # most frequent spelling per key
        if cells and (len(spelling_by_key) <= len(cells) / 2 or all(isinstance(key, float) for key in spelling_by_key)):
            values_by_label[name] = {location: spelling_by_key[key_by_cell[cell]] for location, cell in cells.items()}
        else:
            ignored_columns.append(name)
    if values_by_label:
        log.info("The report will include breakdowns by %s.", ", ".join(values_by_label))
    if ignored_columns:
        log.warning(
            "Ignoring columns %s: their values are mostly unique. The known columns are %s.",
            format_examples(ignored_columns),
            KNOWN_COLUMN_NAMES,
        )
    return {
        location: tuple((name, values[location]) for name, values in values_by_label.items() if location in values)
        for location in rows
    }


def read_speaker_directories(corpus_directory: Path, text_dependent: bool = True) -> list[Utterance]:
    """Return the utterances under `corpus_directory`, labeled by their directory names.

    The layout is speaker/phrase/[session/]file, with _ for a space in the phrase, or speaker/[session/]file if
    `text_dependent` is false.
    """
    paths = find_audio_files(corpus_directory)
    path_by_depth = {len(path.relative_to(corpus_directory).parts) - 1: path for path in paths}
    if len(path_by_depth) > 1 or not 1 <= min(path_by_depth) <= 2 + text_dependent:
        raise SaysoError(
            f"{' and '.join(map(str, list(path_by_depth.values())[:2]))}: all recordings must be at the same "
            f"directory depth under {corpus_directory}, as {'speaker/phrase/' if text_dependent else 'speaker/'}file. "
            "Move the files, or pass a manifest."
        )
    level_names = ("speaker", "text", "session") if text_dependent else ("speaker", "session")
    rows: dict[str, ManifestRow] = {}
    for path in paths:
        row = dict.fromkeys(COLUMN_HEADINGS, "") | dict(
            zip(level_names, map(normalize_text, path.relative_to(corpus_directory).parts[:-1]))
        )
        rows[make_wav_scp_entry(path)] = row | {"text": " ".join(row["text"].replace("_", " ").split())}
    _check_spellings(rows)
    utterances = [
        Utterance("", entry, make_id(row["speaker"]), row["text"], "", row["session"]) for entry, row in rows.items()
    ]
    _check_phrases_are_shared(corpus_directory, utterances)
    layout = "/".join([*level_names[: min(path_by_depth)], "file"]).replace("text", "phrase")
    speakers = sorted({utterance.speaker for utterance in utterances})
    log.info("Read %s as %s. The speakers are %s.", corpus_directory, layout, format_examples(speakers))
    return _assign_utterance_ids(utterances)


def _check_phrases_are_shared(corpus_directory: Path, utterances: list[Utterance]) -> None:
    """Raise SaysoError if speakers average two or more phrases and no phrase has two speakers.

    This indicates that the first directory level holds groups of speakers.
    """
    speaker_phrase_pairs = {(utterance.speaker, utterance.text) for utterance in utterances if utterance.text}
    speakers, phrases = {speaker for speaker, _ in speaker_phrase_pairs}, {text for _, text in speaker_phrase_pairs}
    if len(speakers) > 1 and len(phrases) == len(speaker_phrase_pairs) >= 2 * len(speakers):
        raise SaysoError(
            f"{corpus_directory}: with the layout speaker/phrase/file, no two speakers "
            f"({format_examples(sorted(speakers))}) have the same phrase ({format_examples(sorted(phrases))}). If the "
            "first level is a region or another group, move the speaker directories up one level. If the second is a "
            "session, pass --text-independent. Otherwise pass a manifest."
        )


def _make_group_key(cell: str) -> str | float:
    """Return the grouping key of `cell`: equal for iPhone and iphone., or 12 and 12.0, but not -5 dB and 5 dB."""
    normalized = unicodedata.normalize("NFKC", cell).casefold().rstrip(".")
    return float(normalized) if _NUMBER_PATTERN.fullmatch(normalized) else normalized


def _get_sort_key(utterance: Utterance) -> tuple[str, str, float, float, int]:
    start, end, channel = utterance.segment or Segment()
    return utterance.speaker, utterance.audio, start, end or math.inf, -1 if channel is None else channel


def _assign_utterance_ids(utterances: list[Utterance]) -> list[Utterance]:
    """Return `utterances` with ids of the form speaker-number-file, independent of the input order."""
    count_by_speaker: Counter[str] = Counter()
    utterances_with_ids = []
    for utterance in sorted(utterances, key=_get_sort_key):
        count_by_speaker[utterance.speaker] += 1
        utterance_id = make_id(
            utterance.speaker, f"{count_by_speaker[utterance.speaker]:04d}", Path(utterance.audio).stem
        )
        utterances_with_ids.append(replace(utterance, id=utterance_id))
    return utterances_with_ids


def _read_rows(path: Path) -> Iterator[tuple[str, ManifestRow, dict[str, str]]]:
    """Yield (location, COLUMN_HEADINGS columns, other cells by heading) for each non-empty row of `path`."""
    with open_file(path) as stream:
        text = decode_text(stream.read(), path)
    delimiter, header_line_number, header = _find_header(path, text)
    normalized_headings = [_normalize_heading(cell) for cell in header]
    column_indices = {}
    for column, headings in COLUMN_HEADINGS.items():
        if heading := next((heading for heading in headings if heading in normalized_headings), None):
            if normalized_headings.count(heading) > 1:
                raise SaysoError(
                    f"{path}:{header_line_number}: duplicate column heading '{heading}'. Rename or delete one column."
                )
            column_indices[column] = normalized_headings.index(heading)
    other_columns: dict[str, int] = {}
    for index, heading in enumerate(map(normalize_text, header)):
        if heading and index not in column_indices.values():
            while heading in other_columns:  # a duplicate heading keeps its role, so conflicts are detected
                heading += "_"
            other_columns[heading] = index

    body = text.split("\n", header_line_number)[header_line_number] if text.count("\n") >= header_line_number else ""
    is_unquoted = delimiter == "\t" and not _has_valid_quoting(body)
    quoting: Final = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    line_number = header_line_number + 1
    try:
        for cells in reader:
            location, line_number = f"{path}:{line_number}", header_line_number + reader.line_num + 1
            if any(delimiter in cell and "\n" in cell for cell in cells):
                raise SaysoError(f"{location}: a quotation mark is not closed on this line. Close or remove it.")
            if any(cell.strip() for cell in cells[len(header) :]):
                raise SaysoError(
                    f"{location}: {len(cells)} cells, but the header has {len(header)}. Quote any cell that contains "
                    f"{delimiter!r}."
                )
            cells = [_unquote_cell(cell) if is_unquoted else cell for cell in cells] + [""] * len(header)
            row = dict.fromkeys(COLUMN_HEADINGS, "") | {
                column: cells[index].strip() for column, index in column_indices.items()
            }
            # Concatenated files repeat the header.
            repeats_header = _normalize_heading(row["path"]) == normalized_headings[column_indices["path"]]
            if any(row[column] for column in COLUMN_HEADINGS) and not repeats_header:
                other_cells = {heading: _normalize_cell("", cells[index]) for heading, index in other_columns.items()}
                yield location, {column: _normalize_cell(column, cell) for column, cell in row.items()}, other_cells
    except csv.Error as error:
        raise SaysoError(
            f"{path}:{line_number}: invalid CSV ({error}). Check for an unclosed quotation mark."
        ) from error


def _has_valid_quoting(body: str) -> bool:
    """Return whether the quotation marks in a TSV `body` delimit cells. In Common Voice they are part of the text."""
    with suppress(csv.Error):
        rows = csv.reader(io.StringIO(body), delimiter="\t", skipinitialspace=True, strict=True)
        return not any("\t" in cell and "\n" in cell for row in rows for cell in row)
    return False


def _unquote_cell(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """Return the delimiter, line number and cells of the first line with path and speaker headings.

    Title lines may precede the header.
    """
    for line_number, line in enumerate(text.split("\n", 100)[:100], 1):
        for delimiter in "\t,;|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            if all({*map(_normalize_heading, cells)} & {*COLUMN_HEADINGS[column]} for column in ("path", "speaker")):
                return delimiter, line_number, cells
    raise SaysoError(
        f"{path}:1: no header with 'path' and 'speaker' columns. Start the file with a line such as "
        "path,speaker,text,gender,session, delimited by commas, semicolons or tabs."
    )


def _normalize_heading(cell: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", cell.casefold())


def normalize_text(text: str) -> str:
    """Return `text` in NFC, with zero-width spaces removed and whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())


def _normalize_cell(column: str, cell: str) -> str:
    if column == "path":
        return cell
    return (
        ""
        if column not in ("speaker", "text") and normalize_text(cell).casefold() in MISSING_VALUES
        else normalize_text(cell)
    )


def _find_file(manifest_directory: Path, listed_path: str, location: str) -> Path:
    """Return the file at `listed_path`, accepting Windows backslashes and both NFC and NFD.

    Common Voice paths are relative to clips/, and have no extension in its early releases.
    """
    posix_path = listed_path.replace("\\", "/")
    path_variants = dict.fromkeys(
        (listed_path, posix_path, *(unicodedata.normalize(form, posix_path) for form in ("NFC", "NFD")))
    )
    for template in ("{}", "clips/{}", "clips/{}.mp3"):
        for variant in path_variants:
            try:
                if is_file(path := manifest_directory / os.path.expanduser(template.format(variant))):
                    return path
            except OSError as error:
                raise SaysoError(
                    f"{location}: {path} cannot be read ({error.strerror}). Check its permissions."
                ) from None
    raise SaysoError(
        f"{location}: file {manifest_directory / listed_path} does not exist. Paths must be absolute, or relative to "
        "the manifest's directory or its clips/ subdirectory. Correct or delete the row."
    )


def _check_spellings(rows: dict[str, ManifestRow]) -> None:
    """Raise SaysoError if two speaker or session names differ only in spelling, like Anna and anna, or 007 and 7.

    One speaker under two names would produce mislabeled impostor trials.
    """
    for column in ("speaker", "session"):
        location_by_key: dict[tuple[str, str], str] = {}
        for location, row in rows.items():
            first_location = location_by_key.setdefault(
                (_canonicalize_name(row[column]), row["speaker"] if column == "session" else ""), location
            )
            if rows[first_location][column] != row[column]:
                raise SaysoError(
                    f"{location}: {column} '{row[column]}' differs only in spelling from "
                    f"'{rows[first_location][column]}' at {first_location}. Use one spelling, or clearly distinct "
                    "names."
                )


@lru_cache(maxsize=1 << 16)
def _canonicalize_name(name: str) -> str:
    """Return `name` without differences in case, width, punctuation, invisible characters and zero padding."""
    text = re.sub(r"(?<=\d)[.,]0+$", "", unicodedata.normalize("NFKC", name).casefold())
    visible_chars = (char for char in text if unicodedata.category(char) != "Cf")
    words = "".join(" " if unicodedata.category(char).startswith("P") else char for char in visible_chars).split()
    return re.sub(r"^0+(?=\d)", "", " ".join(words)) or name


def _resolve_genders(rows: dict[str, ManifestRow]) -> dict[str, str]:
    """Return the gender by speaker. It may be specified on any row of the speaker."""
    genders: dict[str, str] = {}
    location_by_unknown_value: dict[str, str] = {}
    for location, row in rows.items():
        if gender := GENDERS.get(re.sub(r"[\W_]", "", row["gender"].casefold())):
            if genders.setdefault(row["speaker"], gender) != gender:
                raise SaysoError(
                    f"{location}: gender '{row['gender']}' of speaker '{row['speaker']}' conflicts with an earlier "
                    "row. Use one gender per speaker."
                )
        elif row["gender"]:
            location_by_unknown_value.setdefault(row["gender"], location)
    if location_by_unknown_value:
        first_location = next(iter(location_by_unknown_value.values()))
        log.warning(
            "%s: gender %s is neither m nor f, and is treated as unknown.",
            first_location,
            format_examples(list(location_by_unknown_value)),
        )
    return genders
