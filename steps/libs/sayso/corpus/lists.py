"""Evaluation sets defined by a corpus's published enrollment and trial lists."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sayso.core.errors import SaysoError
from sayso.corpus.protocol import CorpusProtocol
from sayso.corpus.utterance import Utterance, find_audio_files, make_wav_scp_entry
from sayso.io.tables import format_examples, read_lines
from sayso.io.trials import TRIAL_TYPES, Trials, find_trial_location

type UtteranceFactory = Callable[[str, str], Utterance]  # (recording name, file:line in the list) -> utterance


class AudioFileIndex(dict[str, Path]):
    """The audio files under a directory, indexed by file stem, which most lists use as the recording name."""

    def __init__(self, root_directory: Path, suffixes: Iterable[str]) -> None:
        self.root_directory = root_directory
        for path in find_audio_files(root_directory, suffixes):
            if self.setdefault(path.stem, path) != path:
                raise SaysoError(
                    f"Duplicate recording name {path.stem!r}: {path} and {self[path.stem]}. Remove one of the files."
                )

    def entry(self, name: str, location: str) -> str:
        """Return the wav.scp entry of recording `name`. `location` is the file:line for error messages."""
        if name not in self:
            raise SaysoError(
                f"{location}: there is no recording '{name}' under {self.root_directory}. Extract the complete corpus."
            )
        return make_wav_scp_entry(self[name])


def make_protocol_from_lists(
    models: dict[str, list[Utterance]], trials: Trials, path: Path, make_utterance: UtteranceFactory
) -> CorpusProtocol:
    """Return a protocol with the `trials` read from `path`, in file order, and the models and tests they use."""
    if unknown_models := [model for model in trials.models if model not in models]:
        raise SaysoError(
            f"{find_trial_location(path, unknown_models[0])}: models {format_examples(unknown_models)} are not in the "
            "enrollment list. Use the enrollment list that matches this trial list."
        )
    tests = [make_utterance(test, str(path)) for test in trials.tests]
    renamed_trials = replace(trials, tests=[test.id for test in tests])
    return CorpusProtocol({model: models[model] for model in trials.models}, tests, renamed_trials)


def read_indexed_set(
    list_paths: Sequence[tuple[Path, Path]],
    make_utterance: UtteranceFactory,
    expand_prompt: Callable[[str, str], str] | None = None,
) -> CorpusProtocol:
    """Return one protocol from the per-gender (.trn, .ndx) `list_paths` of RedDots or RSR2015.

    If `expand_prompt` is given, each trial line starts with a prompt, which it converts to words. A recording then
    yields one test utterance per prompt.
    """
    models: dict[str, list[Utterance]] = {}
    test_index_by_key: dict[tuple[str, str], int] = {}
    test_utterances, rows = [], []
    type_index_by_flags = {
        tuple("YN"[other_type != trial_type] for other_type in TRIAL_TYPES): index
        for index, trial_type in enumerate(TRIAL_TYPES)
    }
    for trn_path, ndx_path in list_paths:
        model_index_by_id = _read_trn(trn_path, models, make_utterance)
        for line_number, line in read_lines(ndx_path):
            fields = line.replace(",", " ").split()
            prompt = fields.pop(0) if expand_prompt and fields else ""
            if (type_index := type_index_by_flags.get(tuple(fields[2:]))) is None:
                raise SaysoError(
                    f"{ndx_path}:{line_number}: expected {'a prompt, ' * bool(expand_prompt)}a model, a test and four "
                    "flags (TC, TW, IC, IW) of which one is Y, as in "
                    f"`{'1-2-3,' * bool(expand_prompt)}model,test,Y,N,N,N`, got '{line[:200]}'."
                )
            model, test = fields[:2]
            if model not in model_index_by_id:
                raise SaysoError(
                    f"{ndx_path}:{line_number}: model '{model}' is not in {trn_path}. Use .trn and .ndx files from "
                    "the same corpus release."
                )
            if (test, prompt) not in test_index_by_key:
                test_index_by_key[test, prompt], location = len(test_index_by_key), f"{ndx_path}:{line_number}"
                utterance = make_utterance(_get_recording_name(test), location)
                test_utterances.append(
                    replace(utterance, id=f"{utterance.id}-{prompt}", prompt=expand_prompt(prompt, location))
                    if expand_prompt
                    else utterance
                )
            rows.append((model_index_by_id[model], test_index_by_key[test, prompt], type_index))
    if not rows:
        raise SaysoError(f"{list_paths[0][1]}: the file contains no trials. Check that the .ndx file is complete.")
    model_indices, test_indices, trial_types = np.array(rows, np.int32).T
    test_ids = [utterance.id for utterance in test_utterances]
    trials = Trials(
        list(models),
        test_ids,
        model_indices,
        test_indices,
        trial_types == TRIAL_TYPES.index("TC"),
        trial_types.astype(np.int8),
    )
    return CorpusProtocol(models, test_utterances, trials)


def _read_trn(path: Path, models: dict[str, list[Utterance]], make_utterance: UtteranceFactory) -> dict[str, int]:
    """Add the models in the .trn file `path` to `models`, and return their indices by model id."""
    model_index_by_id = {}
    for line_number, line in read_lines(path):
        model, *recording_names = line.replace(",", " ").split() or [""]
        if not recording_names or model in models:
            raise SaysoError(
                f"{path}:{line_number}: expected a unique model id followed by recording names, got '{line[:200]}'."
            )
        model_index_by_id[model] = len(models)
        models[model] = [make_utterance(_get_recording_name(name), f"{path}:{line_number}") for name in recording_names]
    return model_index_by_id


def _get_recording_name(listed_path: str) -> str:
    return re.sub(r"^.*/|\.(pcm|sph|wav)$", "", listed_path)
