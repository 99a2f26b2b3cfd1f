#!/usr/bin/env python3
"""Prepare a data tree from Task 1 of SdSV 2020, SdSV 2021 or TdSV 2024, preserving ids and trial order."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sayso.local import (
    AudioFileIndex,
    CorpusProtocol,
    SaysoError,
    Trials,
    Utterance,
    make_protocol_from_lists,
    make_recipe_parser,
    path_exists,
    read_lexicon,
    read_lines,
    read_table,
    read_trials,
    run_main,
    write_data_tree,
    write_evaluation_set,
    write_lexicon,
    write_table,
    write_text,
    write_train_set,
)

log = logging.getLogger("sayso")

SCRIPT_DIRECTORY = Path(__file__).parent
FREE_TEXT_PHRASE_ID = "FT"
ENROLL_COLUMNS = ("enroll-file-id1", "enroll-file-id2", "enroll-file-id3")
# phrase id -> (language, text)
PHRASES = {phrase_id: row.split(None, 1) for phrase_id, row in read_table(SCRIPT_DIRECTORY / "phrases.tsv").items()}
LANGUAGE_BY_TEXT = {text: language for language, text in PHRASES.values()}


def read_rows(path: Path, required_columns: tuple[str, ...]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield ("file:line", fields by column name) for each row of `path`, whose header must have `required_columns`."""
    lines = read_lines(path)
    line_number, header = next(lines, (1, ""))
    column_names = header.lower().split()
    if not set(required_columns) <= set(column_names):
        raise SaysoError(
            f"{path}:{line_number}: expected Task 1's header, with `{' '.join(required_columns)}`, got '{header}'."
        )
    for line_number, line in lines:
        if len(line.split()) != len(column_names):
            raise SaysoError(f"{path}:{line_number}: expected the header's {len(column_names)} fields, got '{line}'.")
        yield f"{path}:{line_number}", dict(zip(column_names, line.split()))


def get_phrase_text(phrase_id: str, location: str) -> str:
    if phrase_id.zfill(2) not in PHRASES:
        raise SaysoError(f"{location}: phrase-id must be in the range 01 to 10, got '{phrase_id}'. Use Task 1's data.")
    return PHRASES[phrase_id.zfill(2)][1]


def read_train_utterances(path: Path, audio_index: AudioFileIndex) -> list[Utterance]:
    """Return the utterances of the training label file `path`, excluding free-text ones."""
    rows = list(read_rows(path, ("train-file-id", "speaker-id", "phrase-id")))
    utterances = []
    for location, row in rows:
        if row["phrase-id"] != FREE_TEXT_PHRASE_ID:
            file_id, text = row["train-file-id"], get_phrase_text(row["phrase-id"], location)
            utterances.append(Utterance(file_id, audio_index.entry(file_id, location), row["speaker-id"], text))
    if len(utterances) < len(rows):
        log.info("Excluded %d free-text training utterances, which have no transcript.", len(rows) - len(utterances))
    return utterances


def read_models(path: Path, audio_index: AudioFileIndex) -> dict[str, list[Utterance]]:
    """Return the enrollment utterances of each model in `path`.

    The lists have no speaker ids, so the model id is used as the speaker id. A model that shares a recording with an
    earlier model gets that model's speaker id.
    """
    models: dict[str, list[Utterance]] = {}
    speaker_by_file: dict[str, str] = {}
    for location, row in read_rows(path, ("model-id", "phrase-id", *ENROLL_COLUMNS)):
        model, file_ids, gender = row["model-id"], [row[column] for column in ENROLL_COLUMNS], row.get("gender", "")
        if model in models:
            raise SaysoError(f"{location}: duplicate model-id '{model}'. List each model once.")
        if gender not in ("m", "f", ""):
            raise SaysoError(f"{location}: gender must be m or f, got '{gender}'.")
        speaker = next((speaker_by_file[file_id] for file_id in file_ids if file_id in speaker_by_file), model)
        text = get_phrase_text(row["phrase-id"], location)
        models[model] = [
            Utterance(
                file_id,
                audio_index.entry(file_id, location),
                speaker_by_file.setdefault(file_id, speaker),
                text,
                gender,
            )
            for file_id in file_ids
        ]
    return models


def read_trials_with_key(path: Path, key_path: Path | None) -> Trials:
    """Return the trials in `path`, with the labels from `key_path` if it is given."""
    trials = read_trials(path)
    if key_path is None:
        return trials
    labeled_trials = read_trials(key_path)
    has_same_ids = (labeled_trials.models, labeled_trials.tests) == (trials.models, trials.tests)
    if labeled_trials.target is None or not (has_same_ids and np.array_equal(labeled_trials.pairs(), trials.pairs())):
        raise SaysoError(f"{key_path}: expected the trials of {path}, in order, each followed by target or nontarget.")
    return labeled_trials


def read_set_protocol(
    docs_directory: Path, prefix: str, key_path: Path | None, audio_index: AudioFileIndex
) -> CorpusProtocol:
    models = read_models(docs_directory / f"{prefix}model_enrollment.txt", audio_index)
    path = docs_directory / f"{prefix}trials.txt"
    return make_protocol_from_lists(
        models,
        read_trials_with_key(path, key_path),
        path,
        lambda name, location: Utterance(name, audio_index.entry(name, location)),
    )


def infer_test_languages(protocol: CorpusProtocol) -> dict[str, str] | None:
    """Return each test utterance's language, taken from the models of its trials, or None if these disagree."""
    trials = protocol.trials
    model_languages = np.array([LANGUAGE_BY_TEXT[protocol.models[model][0].text] for model in trials.models])
    test_languages = np.empty(len(trials.tests), model_languages.dtype)
    test_languages[trials.test] = model_languages[trials.model]
    if (test_languages[trials.test] != model_languages[trials.model]).any():
        return None
    return dict(zip(trials.tests, test_languages.tolist()))


def main() -> None:
    parser = make_recipe_parser(__doc__, "the directory that contains docs/ and wav/")
    parser.add_argument("--year", choices=("2020", "2021", "2024"), help="default: 2024 if models have genders")
    for set_name in ("dev", "eval"):
        parser.add_argument(
            f"--{set_name}-key", type=Path, help=f"`model test target|nontarget [TC|TW|IC]` for {set_name}"
        )
    args = parser.parse_args()

    docs_directory, audio_index = args.corpus / "docs", AudioFileIndex(args.corpus / "wav", [".wav"])
    prefix = "eval_" if path_exists(docs_directory / "eval_trials.txt") else ""
    protocols = {"eval": read_set_protocol(docs_directory, prefix, args.eval_key, audio_index)}
    has_genders = any(utterances[0].gender for utterances in protocols["eval"].models.values())
    year = args.year or ("2024" if has_genders else "2020 or 2021")
    log.info("Applying the challenge rules of %s.", year)
    if args.dev_key or path_exists(docs_directory / "dev_trials.txt"):
        # Only a set named dev trains fusion, which 2024's rules forbid.
        set_name = "dev" if args.dev_key and year != "2024" else "challenge_dev"
        protocols[set_name] = read_set_protocol(docs_directory, "dev_", args.dev_key, audio_index)
    train_utterances = read_train_utterances(docs_directory / "train_labels.txt", audio_index)

    with write_data_tree(args.data) as staging_directory:
        write_train_set(staging_directory, train_utterances)
        for set_name, protocol in protocols.items():
            write_evaluation_set(staging_directory, set_name, protocol)
            if languages := infer_test_languages(protocol):
                write_table(staging_directory / f"{set_name}_test" / "utt2lang", languages)
        write_lexicon(staging_directory / "lexicon.txt", read_lexicon(SCRIPT_DIRECTORY / "lexicon.txt"))
        write_text(staging_directory / "year", f"{year}\n")


if __name__ == "__main__":
    run_main(main)
