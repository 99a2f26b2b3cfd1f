"""Reading of the columns of a trial list or score file, in all supported layouts and label spellings."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sayso.core.errors import SaysoError
from sayso.io.atomic import PathLike, is_stream
from sayso.io.trials.columns import ChunkFields, Vocabulary, read_chunks
from sayso.io.trials.roles import IS_TARGET_BY_LABEL, TRIAL_TYPES, ColumnRoleFinder, ColumnRoles, LayoutError, is_header

_SAMPLE_LINE_COUNT = 200
_MAX_TITLE_LINE_COUNT = 10
_SPELLINGS: dict[str, tuple[Mapping[str, int], str]] = {
    "label": (IS_TARGET_BY_LABEL, "target or nontarget (or tgt and imp, or 1 and 0)"),
    "type": ({trial_type.lower(): index for index, trial_type in enumerate(TRIAL_TYPES)}, "TC, TW, IC or IW"),
}


class TrialColumns(NamedTuple):
    values: dict[str, NDArray[Any]]  # by role: model and test (as indices), score, label, type
    models: list[str]
    tests: list[str]


class _Format(NamedTuple):
    roles: ColumnRoles
    column_count: int
    delimiter: str | None  # the header's; None for any white space


def _split_line(line: str, delimiter: str | None, column_count: int = 0) -> list[str]:
    """Return the fields of `line`. Rows below a tab-separated header may be delimited by any whitespace."""
    if delimiter is None:
        return line.split()
    row_fields = line.split(delimiter)
    if '"' in line:
        with suppress(csv.Error):  # then the quotation mark is a literal character
            row_fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    if delimiter == "\t" and len(row_fields) != column_count and len(line.split()) == column_count:
        return line.split()
    return [field.strip() for field in row_fields]


def _parse_header(lines: Sequence[str]) -> tuple[list[str] | None, str | None]:
    """Return the headings in lines[0] and their delimiter, or (None, None) if that line is not a header."""
    line = lines[0].lstrip("# ")
    for delimiter in [*(character for character in "\t,;" if character in line.strip()), None]:
        row_fields = _split_line(line, delimiter)
        if is_header(row_fields, [_split_line(row, delimiter, len(row_fields)) for row in lines[1:]]):
            if delimiter is None and len(lines) > 1 and len(row_fields) > len(lines[1].split()):
                row_fields = re.sub(r"(?i)\s+(id|name)\b", r"_\1", line).split()
            return row_fields, delimiter
    return None, None


def _find_header(lines: Sequence[str]) -> tuple[int, list[str] | None, str | None]:
    """Return the header's index in `lines`, its headings and its delimiter. Lines above it must not be trials."""
    for index in range(min(len(lines), _MAX_TITLE_LINE_COUNT + 1)):
        header, delimiter = _parse_header(lines[index:])
        if header is not None:
            titles = [line for line in lines[:index] if not line.startswith("#")]
            field_counts = (sum(map(bool, _split_line(line, delimiter, len(header)))) for line in titles)
            has_labels = any(line.split()[-1].lower() in IS_TARGET_BY_LABEL for line in titles)
            if not has_labels and all(
                count != len(header) and (delimiter is None or count < 3) for count in field_counts
            ):
                return index, header, delimiter
            break
    return 0, None, None


def _find_format(
    lines: Sequence[str],
    header: list[str] | None,
    delimiter: str | None,
    find_roles: ColumnRoleFinder,
    line_syntax: str,
) -> _Format:
    """Return the format of a file from `lines`, its first lines below any header."""
    rows = [_split_line(line, delimiter, len(header or ())) for line in lines]
    column_count = len(header) if header and delimiter else max(len(rows[0]), len(header or ()))
    rows = [row + [""] * (column_count - len(row)) for row in rows]
    roles = find_roles([[row[index].lower() for row in rows] for index in range(column_count)], header)
    if max(roles.values()) >= column_count:
        raise LayoutError(
            f"expected `{line_syntax}` with spaces or tabs between the fields, but found '{lines[0].strip()[:200]}'. "
            "A file with commas or semicolons needs a header."
        )
    return _Format(roles, column_count, delimiter)


def _parse_chunk(path: PathLike, first_line: int, data: bytes, file_format: _Format) -> tuple[ColumnRoles, ChunkFields]:
    """Return the fields of a chunk and the index of each role among them."""
    roles, column_count, delimiter = file_format
    if delimiter is None:
        return roles, ChunkFields.from_bytes(path, first_line, data, column_count)
    if delimiter == "\t" and b" " not in data and b'"' not in data:
        with suppress(SaysoError):  # an empty or overlong field, which an ignored column may have
            return roles, ChunkFields.from_bytes(path, first_line, data, column_count)
    lines = []
    for line_number, line in enumerate(data.decode().split("\n"), first_line):
        row_fields = _split_line(line, delimiter, column_count)
        if any(row_fields[column_count:]):
            raise SaysoError(
                f"{path}:{line_number}: this line has {len(row_fields)} fields, but the header has {column_count}. "
                f"Quote any field that contains {delimiter!r}."
            )
        row_fields += [""] * (column_count - len(row_fields))
        for role, index in roles.items() if any(row_fields) else ():
            if len(row_fields[index].split()) != 1:
                raise SaysoError(
                    f"{path}:{line_number}: the {role} in column {index + 1} is '{row_fields[index][:200]}'. "
                    "Specify one value, without spaces."
                )
        lines.append(" ".join(row_fields[index] for index in roles.values()))
    fields = ChunkFields.from_bytes(path, first_line, "\n".join(lines).encode() + b"\n", len(roles))
    return {role: index for index, role in enumerate(roles)}, fields


def _read_fields(
    path: PathLike, find_roles: ColumnRoleFinder, line_syntax: str
) -> Iterator[tuple[ColumnRoles, ChunkFields]]:
    file_format, header, delimiter, start_line = None, None, None, 0
    for first_line, data in read_chunks(path):
        if file_format is None:
            numbered_lines = enumerate(data.decode().split("\n"), first_line)
            lines = dict(islice((item for item in numbered_lines if item[1].strip().strip(",;")), _SAMPLE_LINE_COUNT))
            if lines and not start_line:
                header_index, header, delimiter = _find_header(list(lines.values()))
                start_line = list(lines)[header_index]
                if header is not None:
                    lines = dict(list(lines.items())[header_index + 1 :])
                    data, first_line = data.split(b"\n", start_line - first_line + 1)[-1], start_line + 1
            if not lines:
                continue
            try:
                file_format = _find_format(list(lines.values()), header, delimiter, find_roles, line_syntax)
            except LayoutError as error:
                raise SaysoError(f"{path}:{start_line}: {error}") from None
        roles, fields = _parse_chunk(path, first_line, data, file_format)
        if len(fields):
            yield roles, fields


def read_columns(path: PathLike, find_roles: ColumnRoleFinder, line_syntax: str) -> TrialColumns:
    """Return the columns of `path` by role. `find_roles` assigns roles; `line_syntax` shows a valid line in errors."""
    vocabularies = {role: Vocabulary() for role in ("model", "test", "label", "type")}
    chunks_by_role: dict[str, list[NDArray[Any]]] = {}
    values: NDArray[Any]
    for roles, fields in _read_fields(path, find_roles, line_syntax):
        for role, column in roles.items():
            values = (
                fields.parse_numbers(column)
                if role == "score"
                else vocabularies[role].assign_indices(fields.extract_words(column))
            )
            if role in _SPELLINGS:
                values = _decode_spellings(role, vocabularies[role].names, values, fields)
            chunks_by_role.setdefault(role, []).append(values)
    if not chunks_by_role:
        raise SaysoError(f"{path}: there are no trials in this file. Add one `{line_syntax}` line per trial.")
    values_by_role = {role: np.concatenate(chunks_by_role.pop(role)) for role in list(chunks_by_role)}
    return TrialColumns(values_by_role, vocabularies["model"].names, vocabularies["test"].names)


def _decode_spellings(role: str, spellings: list[str], indices: NDArray[Any], fields: ChunkFields) -> NDArray[np.int8]:
    """Return the int8 code of each label or trial type `spellings[indices]`. Raise SaysoError if one is unknown."""
    code_by_spelling, valid_spellings = _SPELLINGS[role]
    codes = np.array([code_by_spelling.get(spelling.lower(), -1) for spelling in spellings], np.int8).take(indices)
    if codes.min() < 0:
        row = codes.argmin()
        raise SaysoError(
            f"{fields.get_location(row)}: '{spellings[indices[row]]}' is not a valid trial "
            f"{role}. Use {valid_spellings}."
        )
    return codes


def find_trial_location(path: PathLike, names: str) -> str:
    """Return `path:line` of the first line that has the space-separated fields `names`, or `path` if none has."""
    return next((f"{path}:{line}" for line in find_matching_lines(path, names)), str(path))


def find_matching_lines(path: PathLike, names: str) -> Iterator[int]:
    """Yield the number of each line of `path` that has the space-separated fields `names`."""
    if is_stream(path):  # its data is consumed, and reopening a named pipe would block
        return
    fields = [rb'(?<![^\s,;"])' + re.escape(name) + rb'(?![^\s,;"])' for name in names.encode().split()]
    adjacent_pattern = rb'[ \t,;"]+'.join(fields)
    unordered_pattern = b"(?m)^" + b"".join(b"(?=.*" + field + b")" for field in fields)  # a header may reorder them
    for pattern in (adjacent_pattern, unordered_pattern):
        has_match = False
        for first_line, data in read_chunks(path):
            if all(name.encode() in data for name in names.split()):
                for match in re.finditer(pattern, data):
                    has_match = True
                    yield first_line + data.count(b"\n", 0, match.start())
        if has_match:
            return
