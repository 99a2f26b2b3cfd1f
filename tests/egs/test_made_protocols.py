"""Tests of the recipes whose trials come from the protocol generator."""

import hashlib
import json
import shutil
import tarfile
from itertools import product

import numpy as np

from sayso.io.audio import AudioSource, write_wav
from support.miniature import SMALL_MODEL_OPTIONS, RecipeRunner, write_lines, write_synthetic_utterance
from support.server import serve_directory


def test_custom_recipe_prepares_tree_from_manifest(tmp_path):
    recipe, rows = RecipeRunner("custom", tmp_path), ["Recordings of May;;;;", "File;Speaker;Phrase;Sex;Session"]
    for number, text, repetition in product(range(9), ("Open up!", "öffne dich"), range(5)):
        name = f"audio/{number} {text} {repetition}.flac"
        write_synthetic_utterance(recipe.corpus_directory / name, number, text)
        rows.append(f"{name};Person {number};{text};male;day {repetition // 3}")
    shutil.copy(recipe.corpus_directory / name, recipe.corpus_directory / "zcopy.flac")
    recipe.corpus_directory /= "list.csv"
    write_lines(recipe.corpus_directory, [*rows, rows[-1].replace(name, "zcopy.flac")])
    recipe.run_and_check_system("gmm_hmm")

    assert [len(recipe.read_speakers(name)) for name in ("train", "dev_enroll", "eval_enroll")] == [3, 3, 3]
    assert {key[-1] for key in recipe.read_split("eval_enroll").utterances} == {"0", "1", "2"}  # session "day 0"
    assert not any("zcopy" in path.read_text() for path in recipe.data_directory.glob("*/wav.scp"))

    assert "--stage 1" in recipe.run_command("./run.sh", "--system", "gmm_hmm", expected_status=1)
    original_mtimes = {path: path.stat().st_mtime_ns for path in recipe.data_directory.glob("*/*")}
    assert "up to date" in recipe.prepare_data()
    assert "only 9 of 9" in recipe.prepare_data("--eval-speakers", "20", expected_status=1)
    write_lines(tmp_path / "lexicon.txt", ["OPEN OW P AH N", "UP AH P"])
    assert "All missing words: dich öffne" in recipe.prepare_data(
        "--lexicon", tmp_path / "lexicon.txt", expected_status=1
    )
    assert {path: path.stat().st_mtime_ns for path in recipe.data_directory.glob("*/*")} == original_mtimes


def test_custom_recipe_writes_manifest_segments(tmp_path):
    recipe, rows, expected = RecipeRunner("custom", tmp_path), ["wav,spk_id,text,start,stop"], set()
    for speaker in range(6):
        path = recipe.corpus_directory / f"{speaker}.wav"
        write_wav(path, np.random.default_rng(speaker).uniform(-0.5, 0.5, 32000), 8000)
        rows += [f"{path.name},s{speaker},line {start},{8000 * start},{8000 * start + 8000}" for start in range(4)]
        expected |= {
            (f"s{speaker}", AudioSource(str(path), start_seconds=start, end_seconds=start + 1)) for start in range(4)
        }
    recipe.corpus_directory /= "list.csv"
    write_lines(recipe.corpus_directory, rows)
    assert "treated as free speech" in recipe.prepare_data()
    directories = [recipe.read_split(name) for name in ("train", "dev_enroll", "dev_test", "eval_enroll", "eval_test")]
    assert {
        (data.speaker_by_utterance[key], data.audio[key]) for data in directories for key in data.utterances
    } == expected


def test_custom_recipe_rejects_region_directories_as_speakers(tmp_path):
    recipe = RecipeRunner("custom", tmp_path)
    for region, speaker, repetition in product(("east", "north", "west"), "ab", range(2)):
        write_synthetic_utterance(
            recipe.corpus_directory / region / speaker / f"{repetition}.wav", region + speaker, "let me in"
        )
    assert "Only one speaker would be left" in recipe.prepare_data("--dev-speakers", "0", expected_status=1)


def test_custom_recipe_prepares_tree_from_speaker_directories(tmp_path):
    recipe = RecipeRunner("custom", tmp_path)
    for speaker, repetition in product("abcdef", range(4)):
        write_synthetic_utterance(
            recipe.corpus_directory / speaker / "let_me_in" / f"{repetition}.wav", speaker, "let me in"
        )
    recipe.prepare_data()
    assert set(recipe.read_split("train").text.values()) == {"let me in"}
    assert recipe.read_trial_rows()[0][3] in ("TC", "IC")
    assert "--system text_independent" in recipe.prepare_data("--text-independent", "--dev-speakers", "0")
    assert len(recipe.read_trial_rows()[0]) == 3
    assert not list(recipe.data_directory.glob("dev_*")) and recipe.read_split("train").text is None


def test_speech_commands_recipe_downloads_corpus_and_uses_published_split(tmp_path):
    recipe, source = RecipeRunner("speech_commands", tmp_path), tmp_path / "source"
    speakers, files_by_speaker = [f"{number:08x}" for number in range(10)], {}
    for speaker, word, repetition in product(speakers, ("yes", "stop"), range(5)):
        files_by_speaker.setdefault(speaker, []).append(name := f"{word}/{speaker}_nohash_{repetition}.wav")
        write_synthetic_utterance(source / name, speaker, word, sample_rate=16000)
    write_synthetic_utterance(source / "_background_noise_" / "hum.wav", "nobody", "hum")
    write_lines(
        source / "validation_list.txt", [name for speaker in speakers[:2] for name in files_by_speaker[speaker]]
    )
    write_lines(source / "testing_list.txt", [name for speaker in speakers[2:5] for name in files_by_speaker[speaker]])
    with tarfile.open(tmp_path / "served.tgz", "w:gz", compresslevel=1) as archive:
        archive.add(source, ".")
    digest = hashlib.sha256((tmp_path / "served.tgz").read_bytes()).hexdigest()
    with serve_directory(tmp_path) as address:
        recipe.run_command(
            "local/download.sh", recipe.corpus_directory, "--url", f"{address}/served.tgz", "--sha256", digest
        )
    recipe.run_and_check_system("gmm_hmm")
    assert recipe.read_speakers("eval_test") == set(speakers[2:5])
    assert recipe.read_speakers("train") == set(speakers[5:])

    (recipe.corpus_directory / "testing_list.txt").unlink()
    assert "testing_list.txt" in recipe.prepare_data(expected_status=1)
    (recipe.corpus_directory / "validation_list.txt").unlink()
    assert "using a random split" in recipe.prepare_data()


def test_speechocean762_recipe_builds_split_and_cmudict_lexicon(tmp_path):
    recipe = RecipeRunner("speechocean762", tmp_path)
    speakers_by_split = {
        "train": [f"{number:04d}" for number in range(4)],
        "test": [f"{number:04d}" for number in range(4, 16)],
    }
    for split_name, speakers in speakers_by_split.items():
        texts = {
            f"0{speaker}{repetition:04d}": f"WE CALL IT {repetition % 3}"
            for speaker, repetition in product(speakers, range(12))
        }
        for name, text in texts.items():
            write_synthetic_utterance(
                recipe.corpus_directory / "WAVE" / f"SPEAKER{name[1:5]}" / f"{name}.WAV",
                name[1:5],
                text,
                duration_seconds=1.2,
            )
        write_lines(recipe.corpus_directory / split_name / "text", map("\t".join, texts.items()))
        write_lines(
            recipe.corpus_directory / split_name / "spk2gender",
            [f"{speaker}\t{'fm'[int(speaker) % 2]}" for speaker in speakers],
        )
    lexicon_lines = ["WE  W IY0", "CALL\tK AO0 L", "IT IH0 T", "IT AX1 T", "IT AH0 T", "0 G0 EE1", "1 W AH1 N]"]
    write_lines(recipe.corpus_directory / "resource" / "lexicon.txt", lexicon_lines)
    assert "lacks '2'" in recipe.prepare_data() and not (recipe.data_directory / "lexicon.txt").exists()
    write_lines(recipe.corpus_directory / "resource" / "lexicon.txt", [*lexicon_lines, "2 T UW2"])
    recipe.run_and_check_system("gmm_ubm")
    expected_lexicon = "0 G ER\n1 W AH N\n2 T UW\nCALL K AO L\nIT AH T\nIT IH T\nWE W IY\n"
    assert (recipe.data_directory / "lexicon.txt").read_text() == expected_lexicon
    assert recipe.read_speakers("train") == set(speakers_by_split["train"])
    assert sorted(recipe.read_split("eval_enroll").gender_by_speaker.values()) == list("fffmmm")
    assert {len(keys) for keys in recipe.read_split("eval_enroll").models.values()} == {8}

    table = recipe.run_command(
        "local/paper_table.sh", recipe.corpus_directory, "--nj", "1", "--opt", SMALL_MODEL_OPTIONS["gmm_ubm"]
    )
    assert all(row in table for row in ("baseline, silence removed", "linear SVM", "linear MLP"))

    for split_name in speakers_by_split:
        shutil.rmtree(recipe.corpus_directory / split_name)
    assert "without genders" in recipe.prepare_data() and not recipe.read_split("train").gender_by_speaker


def test_audiomnist_recipe_maps_digits_to_words_and_validates_metadata(tmp_path):
    recipe, speakers = RecipeRunner("audiomnist", tmp_path), [f"{number:02d}" for number in range(1, 10)]
    for speaker, digit, repetition in product(speakers, "07", range(5)):
        write_synthetic_utterance(
            recipe.corpus_directory / "data" / speaker / f"{digit}_{speaker}_{repetition}.wav",
            speaker,
            digit,
            sample_rate=48000,
        )
    metadata = {speaker: {"age": 30, "gender": "male"} for speaker in speakers[1:]}
    write_lines(recipe.corpus_directory / "data" / "audioMNIST_meta.txt", [json.dumps(metadata)])
    write_lines(recipe.corpus_directory / "data" / "03" / "notes.txt", ["not audio"])
    recipe.run_and_check_system("gmm_hmm")
    train = recipe.read_split("train")
    assert {(source.path_or_command.rsplit("/")[-1][0], train.text[key]) for key, source in train.audio.items()} == {
        ("0", "zero"),
        ("7", "seven"),
    }
    write_lines(recipe.corpus_directory / "data" / "audioMNIST_meta.txt", ["01 male"])
    assert "expected JSON" in recipe.prepare_data(expected_status=1)
