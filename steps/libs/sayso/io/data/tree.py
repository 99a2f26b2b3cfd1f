"""The data tree (train, SET_enroll, SET_test and a lexicon), and the checks that span its files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory, is_file, list_matching_paths, path_exists
from sayso.io.atomic import PathLike
from sayso.io.data.directory import (
    DataDir,
    ValidationErrors,
    check_trial_ids,
    convert_spk2utt_to_utt2spk,
    inspect_data_dir,
)
from sayso.io.data.leaks import find_leaks, find_speaker_overlaps
from sayso.io.kaldi.archive import split_location
from sayso.io.lexicon import Lexicon, canonicalize_texts, find_lexicon_file, read_lexicon
from sayso.io.tables import Table, format_examples, read_table


def format_fold_name(fold_number: int) -> str:
    return f"fold{fold_number}"


def list_fold_names(root: Path) -> list[str]:
    """Return the names of the fold directories under `root`, or [] if it is not a cross-validation tree."""
    names: list[str] = []
    while not is_directory(root / "train") and is_directory(root / format_fold_name(len(names) + 1) / "train"):
        names.append(format_fold_name(len(names) + 1))
    return names


def find_sets(root: PathLike) -> list[str]:
    """Return the sorted name of each SET for which `root` has both SET_enroll and SET_test."""
    names = (
        path.name.removesuffix("_test") for path in list_matching_paths(Path(root), "*_test") if is_directory(path)
    )
    return sorted(name for name in names if is_directory(Path(root) / f"{name}_enroll"))


def check_trials(enroll: DataDir, test: DataDir) -> None:
    """Raise SaysoError unless `enroll` defines every model in the trials of `test`."""
    if not enroll.models:
        raise SaysoError(f"{enroll.path}/model2utt: there are no models. Write one `model utt utt ...` line per model.")
    check_trial_ids(test.path / "trials", test.load_trials().models, enroll.models, "model", enroll.path / "model2utt")


def find_validation_errors(
    root: PathLike,
    text_dependent: bool | None = None,
    check_files: bool = True,
    lexicon: PathLike | None = None,
) -> list[str]:
    """Return a message for each validation error in `root`, a data tree or a single data directory.

    `text_dependent=True` requires transcripts and one phrase per model, and False ignores transcripts. With None, words
    are looked up if there is a lexicon, and phrases are compared if the trials have types. `check_files` also checks
    the audio files.
    """
    root, errors = Path(root), ValidationErrors()
    if folds := list_fold_names(root):
        return [
            error
            for fold in folds
            for error in find_validation_errors(root / fold, text_dependent, check_files, lexicon)
        ]
    is_tree = is_directory(root / "train") or any(list_matching_paths(root, name) for name in ("*_enroll", "*_test"))
    set_directory_names = [
        path.name
        for path in list_matching_paths(root, "*_*")
        if is_directory(path) and path.name.endswith(("_enroll", "_test"))
    ]
    set_names = sorted({name.rpartition("_")[0] for name in set_directory_names})
    if is_tree and lexicon is None:
        lexicon = find_lexicon_file(root)
    loaded_lexicon = None
    if lexicon is not None and text_dependent is not False:
        with _collect_errors(errors):
            loaded_lexicon = read_lexicon(lexicon)

    def validate_directory(path: Path, has_transcripts: bool) -> DataDir | None:
        if data_dir := inspect_data_dir(path, errors):
            check_auxiliary_tables(data_dir, errors)
            if check_files:
                _check_files(data_dir, errors)
            if has_transcripts:
                _check_text(data_dir, loaded_lexicon, bool(text_dependent), errors)
        return data_dir

    if not is_tree:
        data_dir = validate_directory(root, has_transcripts=True)
        if data_dir and path_exists(root / "trials"):
            with _collect_errors(errors):
                data_dir.load_trials()
        if data_dir and text_dependent:
            _check_phrases(data_dir, loaded_lexicon, errors)
        return errors
    train = validate_directory(root / "train", has_transcripts=True)
    parsed_sets, valid_sets = {}, {}
    for name in set_names:
        enroll = validate_directory(root / f"{name}_enroll", has_transcripts=True)
        test = validate_directory(root / f"{name}_test", has_transcripts=False)
        has_trial_types = False
        if test:
            with _collect_errors(errors):
                has_trial_types = test.load_trials().trial_type is not None
        if enroll and test:
            parsed_sets[name] = enroll, test
            with _collect_errors(errors):
                check_trials(enroll, test)
                valid_sets[name] = enroll, test
        if test and test.prompts is not None:
            _check_words(test.prompts, loaded_lexicon, errors)
        elif enroll and (has_trial_types if text_dependent is None else text_dependent):
            _check_phrases(enroll, loaded_lexicon, errors)
    errors += find_speaker_overlaps(train, parsed_sets)
    if check_files:
        errors += find_leaks(train, valid_sets)
    return list(dict.fromkeys(errors))


@contextmanager
def _collect_errors(errors: ValidationErrors) -> Iterator[None]:
    """Catch a SaysoError raised in the block, and append its message to `errors`."""
    try:
        yield
    except SaysoError as error:
        errors.append(str(error))


def check_auxiliary_tables(data_dir: DataDir, errors: ValidationErrors) -> None:
    """Append to `errors` the errors in the label tables and spk2utt of `data_dir`, which `read_data_dir` skips."""
    with _collect_errors(errors):
        data_dir.load_labels()
    if path_exists(data_dir.path / "spk2utt") and (utt2spk := data_dir.tables.get("utt2spk")):
        with _collect_errors(errors):
            derived_utt2spk = convert_spk2utt_to_utt2spk(read_table(data_dir.path / "spk2utt"))
            mismatched_ids = sorted({key for key, _ in derived_utt2spk.items() ^ utt2spk.items()})
            errors.add_error(
                derived_utt2spk,
                mismatched_ids,
                "it disagrees with utt2spk",
                "Run utils/fix_data_dir.sh to regenerate it.",
            )


def _check_files(data_dir: DataDir, errors: ValidationErrors) -> None:
    remedy = "Correct the paths; relative paths are resolved against the working directory."
    if data_dir.audio is not None:
        paths = {key: source.path_or_command for key, source in data_dir.audio.items() if not source.is_command}
        table, file_type = data_dir.tables["wav.scp"], "audio"
        if segments := data_dir.tables.get("segments"):
            paths = {segments[key].split()[0]: path for key, path in paths.items()}
    else:
        table, file_type = data_dir.tables["feats.scp"], "archive"
        paths = {key: name for key in table if not (name := split_location(table[key])[0]).endswith("|")}
    missing_paths, read_errors = set(), {}
    for path in set(filter(None, paths.values())):
        try:
            if not is_file(path):
                missing_paths.add(path)
        except OSError as error:
            read_errors[path] = error.strerror
    if unreadable_keys := [key for key, path in paths.items() if path in read_errors]:
        path = paths[unreadable_keys[0]]
        cause = f"the {file_type} file cannot be read (the first is {path}: {read_errors[path]})"
        errors.add_error(table, unreadable_keys, cause, "Check the permissions of the file and its directories.")
    if missing_keys := [key for key, path in paths.items() if path in missing_paths]:
        errors.add_error(
            table, missing_keys, f"the {file_type} file does not exist (the first is {paths[missing_keys[0]]})", remedy
        )


def _check_text(data_dir: DataDir, lexicon: Lexicon | None, is_required: bool, errors: ValidationErrors) -> None:
    if data_dir.text is None:
        if is_required and not path_exists(data_dir.path / "text"):
            errors.append(f"{data_dir.path}/text: no such file. A text-dependent system needs `utterance words` lines.")
    else:
        _check_words(data_dir.text, lexicon, errors)


def _check_words(text: Table, lexicon: Lexicon | None, errors: ValidationErrors) -> None:
    if lexicon and (missing_words := lexicon.first_missing(text)):
        word, utterance = next(iter(missing_words.items()))
        errors.append(
            f"{text.where(utterance)}: the word '{word}' (utterance {utterance}) is not in the lexicon. "
            "Correct the text, or add the words to the lexicon. "
            f"All missing words ({len(missing_words):,}): {' '.join(missing_words)}"
        )


def _check_phrases(data_dir: DataDir, lexicon: Lexicon | None, errors: ValidationErrors) -> None:
    if data_dir.text is not None and (
        mixed_models := data_dir.find_mixed_phrase_models(canonicalize_texts(data_dir.text, lexicon))
    ):
        cause = f"a model's utterances differ in text ({format_examples(next(iter(mixed_models.values())))})"
        errors.add_error(
            data_dir.tables["model2utt"],
            list(mixed_models),
            cause,
            "Enroll each model on one phrase, or add utt2prompt to the test directory.",
        )
