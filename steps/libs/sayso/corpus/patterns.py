"""Parsing of labels from recording paths, such as R1S3T2D5.wav or 7_jackson_32.wav."""

import logging
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from sayso.core.errors import SaysoError
from sayso.core.script import format_suggestion
from sayso.corpus.manifest import (
    COLUMN_HEADINGS,
    ManifestRow,
    make_utterances_from_rows,
    normalize_text,
    resolve_column_name,
)
from sayso.corpus.utterance import Utterance, find_audio_files, log_exclusions, make_wav_scp_entry
from sayso.io.audio import AUDIO_SUFFIXES
from sayso.io.tables import format_examples

log = logging.getLogger("sayso")

SEPARATORS = "_-. "
MAX_FIELDS = 12
EXAMPLE_PATTERN = "'{phrase}_{speaker}_*.wav'"
_FIELD_PATTERN = re.compile(r"(\{[^{}]*\}|\*+)")
_FIELD_SPEC_PATTERN = re.compile(r"\s*(?P<name>[^\W\d][\w -]*?)\s*(?:(?P<open>\+)|:\s*(?P<width>[1-9]\d?))?\s*")


class PathPattern:
    """A pattern that matches the end of a path. The file extension is optional.

    {name} is a field, {name+} a field that may contain the pattern's separators, and {name:3} a field of three
    characters. * matches text that is ignored.
    """

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        text = unicodedata.normalize("NFC", pattern.strip()).replace("\\", "/").removeprefix("./").lstrip("/")
        self.suffixes = [suffix for suffix in AUDIO_SUFFIXES if text.lower().endswith(suffix)]
        tokens = _FIELD_PATTERN.split(text[: -len(self.suffixes[0])] if self.suffixes else text.removesuffix(".*"))
        self._literals, self._fields = tokens[::2], tokens[1::2]
        self.path_depth = 1 + "".join(self._literals).count("/")
        if set("{}") & set("".join(self._literals)) or len(self._fields) > MAX_FIELDS:
            raise self._make_error(f"braces must be balanced and enclose at most {MAX_FIELDS} fields")
        self.field_names: list[str] = []
        # An ambiguous path yields different fields under lazy and greedy matching.
        self._regexes = [
            re.compile("".join(self._generate_regex_fragments(quantifier_suffix)), re.IGNORECASE)
            for quantifier_suffix in ("?", "")
        ]
        if "speaker" not in self.field_names:
            raise self._make_error("no {speaker} field")
        for name in set(self.field_names) - set(COLUMN_HEADINGS):
            if suggestion := format_suggestion(name, ["phrase", "session"]):
                log.warning(
                    "Warning: --pattern field '%s' is not a known column and is used only as a report breakdown.%s",
                    name,
                    suggestion,
                )

    def parse_path(self, path: PurePosixPath) -> ManifestRow | None:
        """Return the field values of `path`, or None if it does not match the pattern."""
        path_tail = unicodedata.normalize("NFC", "/".join([*path.parts[-self.path_depth : -1], path.stem]))
        lazy_match, greedy_match = (regex.fullmatch(path_tail) for regex in self._regexes)
        if lazy_match is None or greedy_match is None:
            return None
        if lazy_match.groups() != greedy_match.groups():
            raise self._make_error(
                f"{path} is ambiguous: it parses both as {', '.join(lazy_match.groups())} and as "
                f"{', '.join(greedy_match.groups())}. Specify field widths, as in {{speaker:3}}, or list the "
                "recordings in a manifest",
                include_example=False,
            )
        return dict(zip(self.field_names, map(normalize_text, lazy_match.groups())))

    def _generate_regex_fragments(self, quantifier_suffix: str) -> Iterator[str]:
        """Yield the regex fragments and rebuild field_names. `quantifier_suffix` is "?" (lazy) or "" (greedy)."""
        separators = re.escape("".join(char for char in SEPARATORS if char in "".join(self._literals)))
        self.field_names = []
        for literal, field in zip(self._literals, self._fields):
            yield re.escape(literal)
            if field.startswith("*"):
                yield f"[^/]*{quantifier_suffix}"
                continue
            if not (field_spec := _FIELD_SPEC_PATTERN.fullmatch(field[1:-1])):
                raise self._make_error(f"{field} is not of the form {{name}}, {{name+}} or {{name:3}}")
            if (name := resolve_column_name(field_spec["name"])) in self.field_names:  # repeated: use a backreference
                yield f"(?:\\{self.field_names.index(name) + 1})"
                continue
            self.field_names.append(name)
            character_class = "[^/]" if field_spec["open"] or field_spec["width"] else f"[^/{separators}]"
            yield (
                f"({character_class}{{{field_spec['width']}}})"
                if field_spec["width"]
                else f"({character_class}+{quantifier_suffix})"
            )
        yield re.escape(self._literals[-1])

    def _make_error(self, cause: str, include_example: bool = True) -> SaysoError:
        return SaysoError(
            f"--pattern {self.pattern}: {cause}." + f" Example pattern: {EXAMPLE_PATTERN}." * include_example
        )


def read_utterances_by_pattern(corpus_directory: Path, pattern: str) -> list[Utterance]:
    """Return the utterances under `corpus_directory` that match `pattern`. In a phrase, _ becomes a space."""
    path_pattern, rows, unmatched_paths = PathPattern(pattern), {}, []
    for path in find_audio_files(corpus_directory, path_pattern.suffixes or AUDIO_SUFFIXES):
        row = path_pattern.parse_path(PurePosixPath(path.relative_to(corpus_directory)))
        if row is None or not row["speaker"]:
            unmatched_paths.append(str(path))
        else:
            text = normalize_text(row.get("text", "").replace("_", " "))
            rows[make_wav_scp_entry(path)] = (
                dict.fromkeys(COLUMN_HEADINGS, "") | row | {"path": make_wav_scp_entry(path), "text": text}
            )
    if len(unmatched_paths) >= len(rows):
        raise SaysoError(
            f"{unmatched_paths[0]}: does not match --pattern {pattern}, nor do {len(unmatched_paths) - 1:,} of the "
            f"other {len(unmatched_paths) + len(rows) - 1:,} recordings. Correct the pattern; use {{name+}} for a "
            "field that contains the pattern's separators."
        )
    log_exclusions(f"recordings that do not match --pattern {pattern}", unmatched_paths)
    for name in path_pattern.field_names:
        values = sorted({row[name] for row in rows.values()})
        log.info(
            "%s: %s values, %s.", "phrase" if name == "text" else name, f"{len(values):,}", format_examples(values)
        )
    return make_utterances_from_rows(rows)
