"""Reading and validation of a Kaldi data directory."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory, is_file, list_matching_paths, path_exists
from sayso.io.atomic import PathLike
from sayso.io.audio import AudioSource
from sayso.io.tables import Table, format_examples, read_table
from sayso.io.trials import Trials, find_trial_location, read_trials
from sayso.io.trials.columns import parse_float_or_nan

GENDERS = {"m": "m", "male": "m", "f": "f", "female": "f"}
_TABLE_NAMES = ("wav.scp", "segments", "feats.scp", "utt2spk", "text", "spk2gender", "model2utt", "utt2prompt")
_ARCHIVE_LOCATION_PATTERN = re.compile(r"(.+):([0-9]{1,13})")  # as `wav-copy ark,scp:` writes
NON_LABEL_TABLE_SUFFIXES = ("spk", "dur", "num_frames", "uniq", "prompt")  # utt2NAME tables that are not labels


@dataclass(frozen=True)
class DataDir:
    path: Path
    utterances: list[str]  # sorted
    audio: dict[str, AudioSource] | None
    feats: Table | None
    speaker_by_utterance: dict[str, str]  # without utt2spk, the speaker id is the utterance id
    text: Table | None
    gender_by_speaker: dict[str, str]  # speaker -> "m" or "f"
    models: dict[str, list[str]]  # model -> its enrollment utterances
    tables: dict[str, Table] = field(default_factory=dict, repr=False)  # by file name, as read

    def get_location(self, utterance: str) -> str:
        """Return `file:line` of the table entry that defines `utterance`."""
        return get_utterance_table(self.tables).where(utterance) if self.tables else str(self.path)

    @property
    def prompts(self) -> Table | None:
        """Return the prompt of each test utterance, or None, in which case a trial claims its model's phrase."""
        return self.tables.get("utt2prompt")

    def find_mixed_phrase_models(self, phrases: Mapping[str, str]) -> dict[str, list[str]]:
        """Return the sorted phrases of each model that has more than one. `phrases` is keyed by utterance."""
        phrases_by_model = {
            model: {phrases[key] for key in keys if key in phrases} for model, keys in self.models.items()
        }
        return {
            model: sorted(model_phrases) for model, model_phrases in phrases_by_model.items() if len(model_phrases) > 1
        }

    def load_labels(self) -> dict[str, dict[str, str]]:
        return read_labels(self.path)

    def load_trials(self) -> Trials:
        return self._trials

    @cached_property
    def _trials(self) -> Trials:
        trials = read_trials(self.path / "trials")
        check_trial_ids(
            self.path / "trials", trials.tests, self.speaker_by_utterance, "utterance", self.get_location("")
        )
        return trials


def check_trial_ids(
    trials_path: Path, ids: Iterable[str], known_ids: Collection[str], role: str, source_path: PathLike
) -> None:
    """Raise SaysoError if `ids`, the `role` column of `trials_path`, has an id that `source_path` does not define."""
    if unknown_ids := [trial_id for trial_id in ids if trial_id not in known_ids]:
        raise SaysoError(
            f"{find_trial_location(trials_path, unknown_ids[0])}: no such {role} in {source_path}: "
            f"{format_examples(unknown_ids)}. "
            "Correct or remove those trials; the columns are `model utterance`."
        )


def read_labels(directory: PathLike) -> dict[str, dict[str, str]]:
    """Return each utt2NAME label table in `directory`, keyed by NAME."""
    names = sorted(
        path.name.removeprefix("utt2") for path in list_matching_paths(Path(directory), "utt2*") if is_file(path)
    )
    return {
        name: read_table(Path(directory) / f"utt2{name}", allow_empty=True)
        for name in names
        if re.fullmatch(r"[\w-]+", name) and name not in NON_LABEL_TABLE_SUFFIXES
    }


def get_utterance_table(tables: Mapping[str, Table]) -> Table:
    """Return the one of `tables` that defines the utterance ids: segments, wav.scp or feats.scp."""
    names = ("segments", "wav.scp") if "wav.scp" in tables else ("feats.scp",)
    return next(tables[name] for name in names if name in tables)


def convert_utt2spk_to_spk2utt(utt2spk: Mapping[str, str]) -> dict[str, str]:
    """Return each speaker's sorted utterance ids, joined by spaces."""
    utterances_by_speaker: dict[str, list[str]] = {}
    for utterance in sorted(utt2spk):
        utterances_by_speaker.setdefault(utt2spk[utterance], []).append(utterance)
    return {speaker: " ".join(utterances) for speaker, utterances in utterances_by_speaker.items()}


def convert_spk2utt_to_utt2spk(spk2utt: Table) -> Table:
    """Return the speaker of each utterance, with line numbers in `spk2utt`. Raise SaysoError if one has two."""
    utt2spk = Table(spk2utt.path)
    for speaker, utterances in spk2utt.items():
        for utterance in utterances.split():
            if utt2spk.setdefault(utterance, speaker) != speaker:
                raise SaysoError(
                    f"{spk2utt.where(speaker)}: '{utterance}' is assigned to both '{utt2spk[utterance]}' and "
                    f"'{speaker}'. "
                    "Assign each utterance to one speaker."
                )
            utt2spk.line_numbers[utterance] = spk2utt.line_numbers[speaker]
    return utt2spk


def parse_source(entry: str) -> AudioSource:
    """Return the AudioSource of the wav.scp value `entry`. As in Kaldi, paths are relative to the working directory."""
    if entry.endswith("|"):
        return AudioSource(entry[:-1].rstrip(), is_command=True)
    if len(entry) > 2 and entry[0] == entry[-1] and entry[0] in "\"'":
        entry = entry[1:-1]
    path = entry if entry.startswith("/") else os.path.join(os.getcwd(), os.path.expanduser(entry))
    if path[-1].isdigit() and (match := _ARCHIVE_LOCATION_PATTERN.fullmatch(path)) and not os.path.exists(path):
        return AudioSource(match[1], byte_offset=int(match[2]))
    return AudioSource(path)


def parse_segment(entry: str) -> tuple[str, float, float | None, int | None] | None:
    """Return (recording, start, end, channel) of the segments value `entry`, or None if it is invalid.

    Times are in seconds. The end is None for Kaldi's -1, which denotes the end of the recording.
    """
    fields = entry.split()
    if len(fields) != 3 and not (len(fields) == 4 and re.fullmatch("[0-9]{1,4}", fields[3])):
        return None
    start, end = parse_float_or_nan(fields[1]), parse_float_or_nan(fields[2])
    if not (0 <= start < math.inf and (end == -1 or start < end < math.inf)):
        return None
    return fields[0], start, None if end == -1 else end, int(fields[3]) if len(fields) == 4 else None


class ValidationErrors(list[str]):
    def add_error(self, table: Table, keys: Sequence[str], cause: str, remedy: str) -> None:
        """Append one message for all `keys` of `table` that have the error `cause`, located at the first key."""
        if keys:
            self.append(f"{table.where(keys[0])}: {cause}: {format_examples(keys)}. {remedy}")

    def raise_errors(self) -> None:
        """Raise one SaysoError with all accumulated messages, if there are any."""
        if len(self) > 1:
            raise SaysoError("\n  ".join([f"{len(self)} errors in the data:", *self]))
        if self:
            raise SaysoError(self[0])


def read_data_dir(path: PathLike) -> DataDir:
    """Return the data directory at `path`. Raise one SaysoError that lists all its validation errors."""
    errors = ValidationErrors()
    data_dir = inspect_data_dir(Path(path), errors)
    errors.raise_errors()
    assert data_dir is not None
    return data_dir


def inspect_data_dir(path: Path, errors: ValidationErrors) -> DataDir | None:
    """Return the parsable content of the data directory `path`, or None. Append each validation error to `errors`."""
    tables = _read_tables(path, errors)
    if "wav.scp" not in tables and "feats.scp" not in tables:
        return None
    utterance_table = get_utterance_table(tables)
    remedy = "Correct the table, or run utils/fix_data_dir.sh to drop these ids."
    for name in ("feats.scp", "utt2spk", "text", "utt2prompt"):
        if (table := tables.get(name, utterance_table)).keys() != utterance_table.keys():
            errors.add_error(
                utterance_table, [key for key in utterance_table if key not in table], f"not in {table.path}", remedy
            )
            errors.add_error(
                table, [key for key in table if key not in utterance_table], f"not in {utterance_table.path}", remedy
            )
    for name in sorted(tables.keys() & {"wav.scp", "feats.scp", "model2utt", "utt2prompt"}):
        empty_keys = [key for key, value in tables[name].items() if not value]
        errors.add_error(tables[name], empty_keys, "the id has no value", "Separate the fields with a space or a tab.")
    utterances = sorted(utterance_table)
    utt2spk = tables.get("utt2spk", Table())
    check_utt2spk(utt2spk, errors)
    return DataDir(
        path,
        utterances,
        audio=_parse_audio_sources(tables, errors) if "wav.scp" in tables else None,
        feats=tables.get("feats.scp"),
        speaker_by_utterance={utterance: utt2spk.get(utterance, utterance) for utterance in utterances},
        text=tables.get("text"),
        gender_by_speaker=_parse_genders(tables.get("spk2gender", Table()), errors),
        models=_parse_models(tables.get("model2utt", Table()), utterance_table, errors),
        tables=tables,
    )


def check_utt2spk(utt2spk: Table, errors: ValidationErrors) -> None:
    invalid_keys = [key for key, value in utt2spk.items() if len(value.split()) != 1]
    errors.add_error(utt2spk, invalid_keys, "expected `utterance speaker`", "Specify one speaker id, without spaces.")


def _read_tables(path: Path, errors: ValidationErrors) -> dict[str, Table]:
    table_names = [name for name in _TABLE_NAMES if path_exists(path / name) or os.path.islink(path / name)]
    if "wav.scp" not in table_names and "feats.scp" not in table_names:
        cause = "it has neither wav.scp nor feats.scp" if is_directory(path) else "there is no such directory"
        errors.append(f"{path}: not a data directory: {cause}. Check the path.")
        return {}
    if "utt2spk" not in table_names and path_exists(path / "spk2utt"):
        table_names.append("spk2utt")
    tables = {}
    for name in table_names:
        try:
            table = read_table(path / name)
            tables.update({"utt2spk": convert_spk2utt_to_utt2spk(table)} if name == "spk2utt" else {name: table})
        except SaysoError as error:
            errors.append(str(error))
    if "segments" in table_names and "segments" not in tables:
        return {}  # recordings would be treated as utterances, causing spurious errors in all other tables
    return tables


def _parse_audio_sources(tables: Mapping[str, Table], errors: ValidationErrors) -> dict[str, AudioSource]:
    recordings = {key: parse_source(entry) for key, entry in tables["wav.scp"].items() if entry}
    if "segments" not in tables:
        return recordings
    sources, invalid_utterances, orphan_utterances = {}, [], []
    for utterance, entry in tables["segments"].items():
        if (segment := parse_segment(entry)) is None:
            invalid_utterances.append(utterance)
        elif (recording := recordings.get(segment[0])) is None:
            orphan_utterances.append(utterance)
        else:
            sources[utterance] = AudioSource(
                recording.path_or_command, recording.is_command, *segment[1:], recording.byte_offset
            )
    cause = "expected `utterance recording start end [channel]`"
    remedy = "Use times in seconds, such as 1.25, with start < end, and a zero-based channel."
    errors.add_error(tables["segments"], invalid_utterances, cause, remedy)
    errors.add_error(
        tables["segments"], orphan_utterances, "the recording is not in wav.scp", "Add it, or remove the segments."
    )
    return sources


def _parse_genders(table: Table, errors: ValidationErrors) -> dict[str, str]:
    invalid_keys = [key for key, value in table.items() if value.lower() not in GENDERS]
    remedy = "Correct it, or omit speakers whose gender is unknown."
    errors.add_error(table, invalid_keys, "the gender is neither m nor f", remedy)
    return {key: GENDERS[value.lower()] for key, value in table.items() if value.lower() in GENDERS}


def _parse_models(table: Table, utterances: Table, errors: ValidationErrors) -> dict[str, list[str]]:
    models = {model: list(dict.fromkeys(table[model].split())) for model in sorted(table)}
    model_by_unknown_id = {key: model for model in reversed(table) for key in models[model] if key not in utterances}
    if model_by_unknown_id:
        unknown_ids = list(model_by_unknown_id)[::-1]
        errors.append(
            f"{table.where(model_by_unknown_id[unknown_ids[0]])}: no such utterance in {utterances.path}: "
            f"{format_examples(unknown_ids)}. "
            "Correct the ids, or run utils/fix_data_dir.sh to drop them."
        )
    return models
