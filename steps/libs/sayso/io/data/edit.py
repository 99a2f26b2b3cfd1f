"""The tables of a data directory as one value that can be subset, combined and written."""

import logging
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sayso.core.errors import SaysoError
from sayso.core.paths import is_file, list_matching_paths, path_exists
from sayso.io.atomic import write_text
from sayso.io.data.directory import (
    convert_spk2utt_to_utt2spk,
    convert_utt2spk_to_spk2utt,
    get_utterance_table,
    read_data_dir,
)
from sayso.io.tables import Table, format_table, read_table
from sayso.io.trials import Trials, read_trials, write_trials

log = logging.getLogger("sayso")

_TABLE_NAME = re.compile(r"(utt|spk|reco)2[\w-]+|(wav|feats|vad|cmvn|ivector|xvector)\.scp|text|segments|model2utt")


def list_table_names(directory: Path) -> list[str]:
    return sorted(
        path.name for path in list_matching_paths(directory) if _TABLE_NAME.fullmatch(path.name) and is_file(path)
    )


@dataclass(frozen=True)
class DataTables:
    tables: dict[str, Table]  # by file name; spk2utt is omitted because it is derived from utt2spk
    trials: Trials | None = None

    @classmethod
    def from_tables(cls, directory: Path, tables: dict[str, Table]) -> DataTables:
        """Return `tables`, with spk2utt converted to utt2spk or dropped, and any trials in `directory`."""
        tables = dict(tables)
        spk2utt = tables.pop("spk2utt", None)
        if spk2utt is not None and "utt2spk" not in tables:
            tables["utt2spk"] = convert_spk2utt_to_utt2spk(spk2utt)
        return cls(tables, read_trials(directory / "trials") if path_exists(directory / "trials") else None)

    @classmethod
    def from_directory(cls, directory: Path, extra_files: Sequence[str] = ()) -> DataTables:
        """Read the valid data directory `directory`. `extra_files` names additional tables keyed by utterance."""
        tables = read_data_dir(directory).tables
        table_names = [*list_table_names(directory), *(name for name in extra_files if is_file(directory / name))]
        extra_tables = {
            name: read_table(directory / name, allow_empty=True) for name in table_names if name not in tables
        }
        return cls.from_tables(directory, tables | extra_tables)

    @property
    def utterances(self) -> list[str]:
        return sorted(get_utterance_table(self.tables))

    def group_by_speaker(self) -> dict[str, list[str]]:
        """Return the utterance ids of each speaker. Speakers and utterances are sorted."""
        spk2utt = convert_utt2spk_to_spk2utt(self.tables.get("utt2spk") or {key: key for key in self.utterances})
        return {speaker: spk2utt[speaker].split() for speaker in sorted(spk2utt)}

    def select_utterances(self, utterances: Collection[str]) -> DataTables:
        """Return the subset for `utterances`, with their speakers, recordings, models and trials."""
        selected_ids = set(utterances)
        speakers = recordings = selected_ids
        if utt2spk := self.tables.get("utt2spk"):
            speakers = {utt2spk[key] for key in selected_ids}
        if segments := self.tables.get("segments"):
            recordings = {segments[key].split()[0] for key in selected_ids}
        tables = {}
        for name, table in self.tables.items():
            if name == "model2utt":
                model2utt = {
                    model: " ".join(key for key in table[model].split() if key in selected_ids) for model in table
                }
                tables[name] = _derive_table(table, ((model, keys) for model, keys in model2utt.items() if keys))
                continue
            by_speaker, by_recording = name.startswith(("spk2", "cmvn.")), name.startswith(("reco2", "wav."))
            keys = speakers if by_speaker else recordings if by_recording else selected_ids
            tables[name] = _derive_table(table, ((key, table[key]) for key in keys if key in table))
        trials = self.trials
        if trials is not None:
            test_mask = np.array([test in selected_ids for test in trials.tests], bool)
            trials = trials if test_mask.all() else trials.take(test_mask[trials.test])
        return DataTables(tables, trials)

    def format_tables(self) -> dict[str, str]:
        """Return the text of each non-empty table, including spk2utt, keyed by file name."""
        tables = {**self.tables, "spk2utt": convert_utt2spk_to_spk2utt(self.tables.get("utt2spk", {}))}
        return {name: format_table(table) for name, table in tables.items() if table}

    def write_directory(self, directory: Path) -> None:
        """Write the tables and trials to `directory`. Delete its other tables, which describe other utterances."""
        texts = self.format_tables()
        for name, text in texts.items():
            write_text(directory / name, text)
        if self.trials:
            write_trials(directory / "trials", self.trials)
        for name in [*list_table_names(directory), *([] if self.trials else ["trials"])]:
            if name not in texts:
                (directory / name).unlink(missing_ok=True)


def _derive_table(source_table: Table, items: Iterable[tuple[str, str]]) -> Table:
    """Return a table of `items` with the path and line numbers of `source_table`."""
    table = Table(source_table.path)
    table.update(items)
    table.line_numbers = source_table.line_numbers
    return table


def combine_data_tables(sources: Sequence[DataTables]) -> DataTables:
    """Return the union of `sources`. As in Kaldi, omit a table that only some of them have."""
    table_sets = [dict(source.tables) for source in sources]
    if any("segments" in tables for tables in table_sets):
        for tables in table_sets:
            if "segments" not in tables and (wav_scp := tables.get("wav.scp")):
                tables["segments"] = _derive_table(wav_scp, ((key, f"{key} 0 -1") for key in wav_scp))
    combined = {}
    for name in sorted(set().union(*table_sets)):
        named_tables = [tables[name] for tables in table_sets if name in tables]
        if len(named_tables) == len(table_sets) or name == "model2utt":
            combined[name] = _merge_tables(named_tables)
        else:
            log.warning(
                f"{name} is omitted because only {len(named_tables)} of the {len(table_sets)} directories have it."
            )
    if "wav.scp" not in combined and "feats.scp" not in combined:
        raise SaysoError(
            "some directories have only audio (wav.scp) and others only features (feats.scp). "
            "Provide one of these tables in every directory."
        )
    trial_lists = [source.trials for source in sources if source.trials is not None]
    return DataTables(combined, Trials.from_concatenation(trial_lists) if trial_lists else None)


def _merge_tables(tables: Sequence[Table]) -> Table:
    """Return the union of `tables`. Raise SaysoError if a key has conflicting values."""
    merged = Table(tables[0].path)
    for table in tables:
        for key, value in table.items():
            if merged.setdefault(key, value) != value:
                first_table = next(candidate for candidate in tables if key in candidate)
                raise SaysoError(
                    f"{table.where(key)}: '{key}' is '{value}' here, but '{first_table[key]}' at "
                    f"{first_table.where(key)}. "
                    "Make the ids unique across the directories."
                )
    return merged
