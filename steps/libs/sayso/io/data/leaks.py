"""Detection of data leaks, which bias error rates downward: test audio that also occurs in training or enrollment."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, islice

import numpy as np

from sayso.core.errors import SaysoError
from sayso.io.audio import read_audio
from sayso.io.data.directory import DataDir
from sayso.io.data.same_audio import UtteranceReference, find_duplicate_audio
from sayso.io.tables import format_examples
from sayso.io.trials import find_trial_location

type EvaluationDataDirs = Mapping[str, tuple[DataDir, DataDir]]  # set name -> (enrollment, test) directories
type _DuplicatePair = tuple[list[UtteranceReference], list[UtteranceReference]]  # identical audio in two directories
DEV = "dev"
_MAX_EXAMPLES = 5


def select_labeled_sets(sets: EvaluationDataDirs) -> EvaluationDataDirs:
    """Return the `sets` whose trials have labels. The others report no metrics, so a leak cannot bias them."""
    return {name: (enroll, test) for name, (enroll, test) in sets.items() if test.load_trials().target is not None}


def find_leaks(
    train: DataDir | None, sets: EvaluationDataDirs, duplicate_groups: Iterable[list[UtteranceReference]] | None = None
) -> list[str]:
    """Return one message for each type of leak among `train` and `sets`.

    `duplicate_groups` are the groups of utterances with identical audio, if they are already computed.
    """
    if not (sets := select_labeled_sets(sets)):
        return []
    duplicates: dict[tuple[int, int], list[_DuplicatePair]] = defaultdict(list)  # by pair of directories
    for group in (
        find_duplicate_audio(_iterate_references(train, sets)) if duplicate_groups is None else duplicate_groups
    ):
        by_directory = defaultdict(list)
        for reference in group:
            by_directory[id(reference.data_dir)].append(reference)
        for first_id, second_id in combinations(by_directory, 2):
            duplicates[first_id, second_id].append((by_directory[first_id], by_directory[second_id]))
            duplicates[second_id, first_id].append((by_directory[second_id], by_directory[first_id]))

    messages = [_describe_self_trials(enroll, test, duplicates[id(enroll), id(test)]) for enroll, test in sets.values()]
    for fitting_dir, evaluation_dir in _iterate_disjoint_pairs(train, sets):
        pairs = (
            (test_reference[0], fitting_reference[0])
            for test_reference, fitting_reference in duplicates[id(evaluation_dir), id(fitting_dir)]
        )
        messages.append(
            _format_leak_message(
                f"{evaluation_dir.path} has recordings that are also in {fitting_dir.path}, which is used for "
                "training or calibration. "
                "Remove them from one directory",
                (
                    f"{test_reference} is {fitting_reference}"
                    for test_reference, fitting_reference in pairs
                    if _has_signal(test_reference)
                ),
            )
        )
    return [message for message in messages if message]


def find_speaker_overlaps(train: DataDir | None, sets: EvaluationDataDirs) -> list[str]:
    """Return a message for each evaluation directory that has speaker ids in common with the training data.

    Only ids are compared, so unrelated corpora may match coincidentally.
    """
    messages: dict[str, str] = {}
    for fitting_dir, evaluation_dir in _iterate_disjoint_pairs(train, sets):
        has_speakers = "utt2spk" in fitting_dir.tables and "utt2spk" in evaluation_dir.tables
        if has_speakers and (
            common_speakers := sorted(
                set(fitting_dir.speaker_by_utterance.values()) & set(evaluation_dir.speaker_by_utterance.values())
            )
        ):
            messages.setdefault(
                f"{evaluation_dir.path}{common_speakers}",
                f"{evaluation_dir.path / 'utt2spk'}: these speakers are also in {fitting_dir.path}: "
                f"{format_examples(common_speakers)}. "
                "Error rates will be underestimated. Remove them from one directory.",
            )
    return list(messages.values())


def _iterate_disjoint_pairs(train: DataDir | None, sets: EvaluationDataDirs) -> Iterator[tuple[DataDir, DataDir]]:
    """Yield each (fitting directory, evaluation directory) pair that must be disjoint."""
    for name, (enroll, test) in sets.items():
        if train is not None:
            yield from ((train, enroll), (train, test))
        if DEV in sets and name != DEV:  # some published protocols give both sets the same models
            dev_enroll, dev_test = sets[DEV]
            yield from ((dev_test, test), (dev_enroll, test), (dev_test, enroll))


def _iterate_references(train: DataDir | None, sets: EvaluationDataDirs) -> Iterator[UtteranceReference]:
    """Yield a reference to each training, enrollment and test utterance."""
    if train is not None:
        yield from (UtteranceReference(train, utterance) for utterance in train.utterances)
    for enroll, test in sets.values():
        enrollment_ids = dict.fromkeys(
            utterance for model_utterances in enroll.models.values() for utterance in model_utterances
        )
        yield from (UtteranceReference(enroll, utterance) for utterance in enrollment_ids)
        yield from (UtteranceReference(test, utterance) for utterance in test.load_trials().tests)


def _describe_self_trials(enroll: DataDir, test: DataDir, duplicates: Sequence[_DuplicatePair]) -> str:
    """Return a message that lists trials whose test audio enrolled their model, or "" if there are none.

    A recording may enroll one model and be a test utterance for the others.
    """
    if not duplicates:
        return ""
    trials = test.load_trials()
    test_indices = {name: index for index, name in enumerate(trials.tests)}
    models_by_utterance = defaultdict(list)
    for index, model in enumerate(trials.models):
        for utterance in enroll.models.get(model, ()):
            models_by_utterance[utterance].append(index)
    reference_by_key = {
        model * len(trials.tests) + test_indices[test_reference.utterance]: enroll_reference
        for enroll_references, test_references in duplicates
        for enroll_reference in enroll_references
        for model in models_by_utterance[enroll_reference.utterance]
        for test_reference in test_references
    }
    trial_keys, leaked_keys = trials.pairs(), np.array([*sorted(reference_by_key), np.iinfo(np.int64).max])
    rows = np.flatnonzero(leaked_keys[leaked_keys.searchsorted(trial_keys)] == trial_keys)
    examples = ((trials.format_name(row), reference_by_key[int(trial_keys[row])]) for row in rows)
    path = test.path / "trials"
    return _format_leak_message(
        f"{path} tests models on recordings that enrolled them. Remove those trials, or enroll from other recordings",
        (
            f"{find_trial_location(path, name)}: the test of '{name}' is {reference}"
            for name, reference in examples
            if _has_signal(reference)
        ),
    )


def _has_signal(reference: UtteranceReference) -> bool:
    """Return whether the audio of `reference` is readable and not constant.

    Silent and unreadable files are often identical, but they bias no metric, and stage 1 reports them.
    """
    if reference.data_dir.audio is None:
        return True
    try:
        samples = read_audio(reference.data_dir.audio[reference.utterance]).samples
    except SaysoError:
        return False
    return bool((samples != samples[:1]).any())


def _format_leak_message(heading: str, examples: Iterator[str]) -> str:
    """Return `heading` followed by at most _MAX_EXAMPLES of `examples`, or "" if there are none."""
    first_examples = list(islice(examples, _MAX_EXAMPLES + 1))
    return (
        "\n    ".join(
            [f"{heading}:", *first_examples[:_MAX_EXAMPLES], *["and more"] * (len(first_examples) > _MAX_EXAMPLES)]
        )
        if first_examples
        else ""
    )
