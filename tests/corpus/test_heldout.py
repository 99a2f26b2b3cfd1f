from itertools import product

import numpy as np
import pytest

from sayso.core.errors import SaysoError
from sayso.io.audio import write_wav
from sayso.io.data.directory import read_data_dir
from sayso.io.data.tree import find_validation_errors
from sayso.io.kaldi.archive import write_archive
from sayso.io.tables import read_table, write_table
from sayso.recipe.heldout import write_heldout_split


def write_training_directory(
    directory, input_format="features", speaker_count=15, repetition_count=4, has_duplicates=False
):
    rng = np.random.default_rng(0)
    keys = [
        f"s{speaker:02d}-{word}-{repetition}"
        for speaker, word, repetition in product(range(speaker_count), ("yes", "no"), range(repetition_count))
    ]
    write_table(directory / "utt2spk", {key: key[:3] for key in keys})
    write_table(directory / "text", {key: key.split("-")[1] for key in keys})
    write_archive(directory / "xvector.ark", ((key, np.ones(2, np.float32)) for key in keys), directory / "xvector.scp")
    if input_format == "features":
        matrices = {key: rng.random((5, 3), np.float32) for key in keys}
        if has_duplicates:
            matrices = {key: matrices[key.replace("-3", "-2")] for key in keys}
        write_archive(directory / "feats.ark", matrices.items(), directory / "feats.scp")
    else:
        write_wav(directory / "long.wav", rng.uniform(-0.5, 0.5, 800 * len(keys)), 8000)
        write_table(directory / "wav.scp", {"long": f"cat '{directory}/long.wav' |"})
        write_table(
            directory / "segments", {key: f"long {index / 10} {(index + 1) / 10}" for index, key in enumerate(keys)}
        )
    return read_data_dir(directory)


def make_heldout_split(train, output_directory, text_dependent=True):
    write_heldout_split(
        train, output_directory, is_text_dependent=text_dependent, min_speakers=5, seed=0, recordings_per_model=3
    )
    assert find_validation_errors(output_directory) == []
    return [read_data_dir(output_directory / name) for name in ("train", "dev_enroll", "dev_test")]


@pytest.mark.parametrize(("input_format", "text_dependent"), [("features", True), ("piped segments", False)])
def test_heldout_split_partitions_original_directory(tmp_path, input_format, text_dependent):
    original = write_training_directory(tmp_path / "in", input_format)
    train, enroll, test = splits = make_heldout_split(original, tmp_path / "out", text_dependent)
    assert sorted(key for split in splits for key in split.utterances) == original.utterances
    dev_speakers = set(enroll.speaker_by_utterance.values())
    assert len(dev_speakers) == 5 and not dev_speakers & set(train.speaker_by_utterance.values())
    for split in splits:
        assert list(read_table(split.path / "xvector.scp")) == split.utterances
        assert (split.audio or split.feats).items() <= (original.audio or original.feats).items()
    trials, prefix_length = test.load_trials(), 6 if text_dependent else 3
    pairs = (trials.format_name(row).split() for row in range(len(trials)))
    assert trials.target.tolist() == [
        enroll.models[model][0][:prefix_length] == key[:prefix_length] for model, key in pairs
    ]


def test_heldout_split_enrolls_one_utterance_given_two_repetitions(tmp_path):
    _, enroll, _ = make_heldout_split(write_training_directory(tmp_path / "in", repetition_count=2), tmp_path / "out")
    assert [len(keys) for keys in enroll.models.values()] == [1] * 10


def test_heldout_split_excludes_duplicates_from_dev_set(tmp_path):
    _, enroll, test = make_heldout_split(
        write_training_directory(tmp_path / "in", has_duplicates=True), tmp_path / "out"
    )
    assert {key[-1] for key in enroll.utterances + test.utterances} == {"0", "1", "2"}


@pytest.mark.parametrize(
    ("size_options", "message"),
    [({"speaker_count": 8}, "too few to train"), ({"repetition_count": 1}, "at least twice")],
)
def test_heldout_split_rejects_insufficient_data(tmp_path, size_options, message):
    with pytest.raises(SaysoError, match=message):
        make_heldout_split(write_training_directory(tmp_path / "in", **size_options), tmp_path / "out")
    assert not (tmp_path / "out").exists()
