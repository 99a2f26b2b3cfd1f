"""In-place repair of a data directory. This is the only module that modifies a user's tables."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.paths import is_file
from sayso.io.atomic import write_atomically
from sayso.io.data.directory import GENDERS, get_utterance_table, parse_segment, parse_source
from sayso.io.data.edit import DataTables, list_table_names
from sayso.io.tables import Table, format_examples, parse_table, read_lines


def fix_data_dir(directory: Path, drop_missing_audio: bool = False, extra_files: Sequence[str] = ()) -> list[str]:
    """Sort the tables of `directory`, drop duplicate lines and incomplete utterances, and return report lines.

    An utterance is incomplete if a required table lacks it or, with `drop_missing_audio`, its audio file is missing.
    """
    names = sorted({*list_table_names(directory), *(name for name in extra_files if is_file(directory / name))})
    if "wav.scp" not in names and "feats.scp" not in names:
        raise SaysoError(f"{directory}: not a data directory: it has neither wav.scp nor feats.scp. Check the path.")
    required_names = [name for name in names if name != "spk2utt" or "utt2spk" not in names]
    original_data = DataTables.from_tables(
        directory, {name: _read_deduplicated_table(directory / name) for name in required_names}
    )
    valid_ids = _find_valid_utterances(original_data.tables, drop_missing_audio)
    if not valid_ids:
        raise SaysoError(
            f"{directory}: no utterance is valid, so nothing was changed. "
            "Run utils/validate_data_dir.sh to list the errors."
        )
    fixed_data = original_data.select_utterances(valid_ids)
    if genders := fixed_data.tables.get("spk2gender"):
        genders.update({key: GENDERS.get(value.lower(), value) for key, value in genders.items()})
    report = [f"Kept {len(valid_ids):,} of {len(original_data.utterances):,} utterances."]
    for name, table in original_data.tables.items():
        if dropped_keys := sorted(table.keys() - fixed_data.tables[name].keys()):
            report.append(f"Dropped from {name}: {format_examples(dropped_keys)}.")
    dropped_trial_count = len(original_data.trials or ()) - len(fixed_data.trials or ())
    if dropped_trial_count:
        report.append(f"Dropped {dropped_trial_count:,} trials of missing utterances.")
    original_files = {name: (directory / name).read_bytes() for name in names}
    if not dropped_trial_count and original_files == {
        name: text.encode() for name, text in fixed_data.format_tables().items()
    }:
        return [*report, "No changes were required."]
    if original_data.trials:
        original_files["trials"] = (directory / "trials").read_bytes()
    backup_directory = _write_backup(directory, original_files)
    fixed_data.write_directory(directory)
    return [*report, f"The original files are in {backup_directory}."]


def _read_deduplicated_table(path: Path) -> Table:
    """Return the table in `path` without duplicate lines. Raise SaysoError if a key has conflicting values."""
    lines = dict(read_lines(path))
    table, duplicates = parse_table(lines.items(), path)
    for line_number, key in duplicates:
        if lines[line_number].split()[1:] != table[key].split():
            raise SaysoError(
                f"{path}:{line_number}: '{key}' is '{lines[line_number][len(key) :].strip()}' here, but "
                f"'{table[key]}' on line "
                f"{table.line_numbers[key]}. Remove the incorrect line, or make the ids unique; nothing was changed."
            )
    return table


def _find_valid_utterances(tables: dict[str, Table], drop_missing_audio: bool) -> set[str]:
    """Return the utterances that have valid entries in all required `tables` and, if `drop_missing_audio`, a file."""
    valid_ids = set(get_utterance_table(tables))
    if "wav.scp" in tables:
        sources = {key: parse_source(entry) for key, entry in tables["wav.scp"].items() if entry}
        recordings = {
            key
            for key, source in sources.items()
            if not drop_missing_audio or source.is_command or is_file(source.path_or_command)
        }
        if "segments" in tables:
            segments = {key: parse_segment(entry) for key, entry in tables["segments"].items()}
            valid_ids = {key for key, segment in segments.items() if segment and segment[0] in recordings}
        else:
            valid_ids = recordings
    if "feats.scp" in tables:
        valid_ids &= {key for key, entry in tables["feats.scp"].items() if entry}
    if "utt2spk" in tables:
        valid_ids &= {key for key, speaker in tables["utt2spk"].items() if len(speaker.split()) == 1}
    return valid_ids.intersection(tables.get("text", valid_ids), tables.get("utt2prompt", valid_ids))


def _write_backup(directory: Path, files: dict[str, bytes]) -> Path:
    """Write `files` to the first unused of .backup, .backup2, ... in `directory`, and return that path.

    Later repairs therefore never overwrite the first originals.
    """
    candidates = (directory / f".backup{number if number > 1 else ''}" for number in itertools.count(1))
    backup_directory = next(path for path in candidates if not os.path.lexists(path))
    for name, content in files.items():
        with write_atomically(backup_directory / name) as stream:
            stream.write(content)
    return backup_directory
