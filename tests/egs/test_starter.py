"""Tests of the starters' data trees, built from a synthetic miniature of each corpus."""

import numpy as np

from sayso.io.data.tree import find_validation_errors
from sayso.io.tables import read_table
from sayso.io.trials import TRIAL_TYPES
from support.miniature import REPOSITORY_ROOT, RecipeRunner, write_lines, write_synthetic_utterance


def test_starter_trees_exclude_held_out_speakers_and_words_from_training(tmp_path):
    recipe = RecipeRunner("starter", tmp_path)
    held_out_sets = read_table(REPOSITORY_ROOT / "egs/starter/local/held_out_speakers.txt")
    list_paths = (REPOSITORY_ROOT / "tests/benchmarks/reference").glob("*.txt")
    set_by_speaker = dict(line.split()[:2] for path in list_paths for line in path.read_text().splitlines())
    assert held_out_sets == {
        speaker: speaker_set for speaker, speaker_set in set_by_speaker.items() if speaker_set != "train"
    }

    def select_speakers(id_length, set_name, speaker_count):
        return [
            speaker
            for speaker, speaker_set in set_by_speaker.items()
            if (len(speaker), speaker_set) == (id_length, set_name)
        ][:speaker_count]

    for set_name, speaker_count, repetition_count in (("train", 2, 1), ("dev", 2, 4), ("eval", 1, 1)):
        for speaker in select_speakers(8, set_name, speaker_count):
            for word, repetition in (
                (word, repetition)
                for word in ("go", "up", "left", "right", "down", "yes")
                for repetition in range(repetition_count)
            ):
                write_synthetic_utterance(
                    recipe.corpus_directory / word / f"{speaker}_nohash_{repetition}.wav",
                    speaker,
                    word,
                    duration_seconds=0.4,
                )
    names = []
    for speaker in (*select_speakers(4, "train", 2), *select_speakers(4, "dev", 2), *select_speakers(4, "eval", 1)):
        for repetition in range(10 if held_out_sets.get(speaker) == "dev" else 1):
            names.append(f"0{speaker}{repetition:04}")
            write_synthetic_utterance(
                tmp_path / "read" / "WAVE" / f"SPEAKER{speaker}" / f"{names[-1]}.wav",
                speaker,
                "go up",
                duration_seconds=0.4,
            )
    write_lines(tmp_path / "read/train/text", [f"{name} GO UP" for name in names[1:]])
    write_lines(tmp_path / "read/test/text", [f"{names[0]} GO UP"])
    recipe.run_command(
        "local/prepare.sh", "data", "--corpus", recipe.corpus_directory, "--sentences", tmp_path / "read"
    )

    for tree in ("passphrase", "passphrase_sample", "free_speech", "free_speech_sample"):
        assert find_validation_errors(recipe.data_directory / tree) == []
        assert {held_out_sets[speaker] for speaker in recipe.read_speakers(f"{tree}/dev_test")} == {"dev"}
        assert not recipe.read_speakers(f"{tree}/train") & held_out_sets.keys()
    assert recipe.read_speakers("networks/train") == {*select_speakers(8, "train", 2), *select_speakers(4, "train", 2)}
    assert set(recipe.read_split("networks/train").text.values()) == {"go", "up", "left", "right", "down", "go up"}

    enrollment_data, test_data = recipe.read_split("passphrase/dev_enroll"), recipe.read_split("passphrase/dev_test")
    trials = test_data.load_trials()
    first_utterances = [enrollment_data.models[model][0] for model in trials.models]
    is_same_speaker = np.array(
        [
            enrollment_data.speaker_by_utterance[first_utterances[model_index]]
            == test_data.speaker_by_utterance[trials.tests[test_index]]
            for model_index, test_index in zip(trials.model, trials.test)
        ]
    )
    assert (is_same_speaker == (trials.trial_type != TRIAL_TYPES.index("IC"))).all()
    assert any(
        " " in enrollment_data.text[first_utterances[model]]
        for model in trials.model[trials.trial_type == TRIAL_TYPES.index("TW")]
    )
