"""Tests of the recipes that read their trials from the corpus's published lists."""

import json
import os
import zipfile
from itertools import product

import numpy as np
import pytest
import soundfile

from support.miniature import RecipeRunner, write_lines, write_synthetic_utterance

SPHERE_OPTIONS = {"format": "NIST"}
SDSV_TEXTS = {"05": "baniadam azaye yekdigarand", "07": "ok google"}


def format_trial_flags(same_speaker, same_phrase):
    flag_index = 2 * (not same_speaker) + (not same_phrase)
    return ",".join("NY"[index == flag_index] for index in range(4))


def write_sdsv_corpus(corpus_directory, year):
    """Write a miniature SdSV corpus for `year`, and return the rows of the eval key, which are unsorted."""
    wav_directory = corpus_directory / "wav"
    docs_directory = corpus_directory / "docs"
    labels = ["train-file-id speaker-id phrase-id"]
    for index, (speaker, phrase, _) in enumerate(product(range(5), [*SDSV_TEXTS, "FT"][: 2 + (year == 2024)], "abc")):
        write_synthetic_utterance(
            wav_directory / "train" / f"trn_{index:06d}.wav",
            speaker,
            SDSV_TEXTS.get(phrase, "any"),
            duration_seconds=1.5,
        )
        labels.append(f"trn_{index:06d} spk_{speaker:06d} {phrase.lstrip('0') if speaker else phrase}")
    write_lines(docs_directory / "train_labels.txt", labels)
    gender_fields = ["gender ", "f "] if year == 2024 else ["", ""]
    first_speaker_by_prefix = {2020: {"": 10}, 2021: {"dev_": 20, "": 10}, 2024: {"dev_": 20, "eval_": 10}}[year]
    for prefix, first_speaker in first_speaker_by_prefix.items():
        models, key_rows = [f"model-id phrase-id {gender_fields[0]}enroll-file-id1 enroll-file-id2 enroll-file-id3"], []
        for speaker, phrase in product(range(first_speaker, first_speaker + 3), SDSV_TEXTS):
            file_ids = [f"enr_{speaker}{phrase}{repetition}" for repetition in range(3)]
            for path in (*(f"enrollment/{name}" for name in file_ids), f"evaluation/evl_{speaker}{phrase}"):
                write_synthetic_utterance(
                    wav_directory / f"{path}.wav", speaker, SDSV_TEXTS[phrase], duration_seconds=1.5
                )
            models.append(f"{prefix}model_{speaker}{phrase} {phrase} {gender_fields[1]}{' '.join(file_ids)}")
            for test_speaker in reversed(range(first_speaker, first_speaker + 3)):
                label = "target" if test_speaker == speaker else "nontarget"
                key_rows.append([f"{prefix}model_{speaker}{phrase}", f"evl_{test_speaker}{phrase}", label])
        write_lines(docs_directory / f"{prefix}model_enrollment.txt", models)
        write_lines(
            docs_directory / f"{prefix}trials.txt",
            ["model-id evaluation-file-id", *(" ".join(row[:2]) for row in key_rows)],
        )
        write_lines(corpus_directory / f"{prefix}key", map(" ".join, key_rows))
    return key_rows


@pytest.mark.parametrize("year", [2020, 2024])
def test_sdsv_recipe_produces_submission(tmp_path, year):
    recipe = RecipeRunner("sdsv", tmp_path)
    key_rows = write_sdsv_corpus(recipe.corpus_directory, year)
    scores = recipe.run_system("gmm_hmm", *["--dev-key", recipe.corpus_directory / "dev_key"] * (year == 2024))
    assert recipe.read_trial_rows() == [trial[:2] for trial in key_rows]
    assert len(recipe.read_split("train").utterances) == 30
    assert [
        key_rows[3 * model_index + best_index][2]
        for model_index, best_index in enumerate(scores.reshape(-1, 3).argmax(axis=1))
    ] == ["target"] * 6
    assert recipe.read_split("eval_test").load_labels()["lang"].items() >= {("evl_1005", "fa"), ("evl_1007", "en")}
    assert not (recipe.data_directory / "dev_test").exists()
    assert (recipe.data_directory / "challenge_dev_test").exists() == (year == 2024)

    command = ["bash", "-c", '. ./path.sh && local/make_submission.py "$@"', "-", "data"]
    command += ["exp/gmm_hmm/scores/eval.scores", "out.zip"]
    if year == 2020:
        assert "--description" in recipe.run_command(*command, expected_status=1)
        command += ["--description", "Our\nsystem", "--fused-systems", "1"]
    recipe.run_command(*command)
    with zipfile.ZipFile(recipe.recipe_directory / "out.zip") as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    assert list(map(float, members.pop("answer.txt").splitlines())) == scores.tolist()
    assert members == ({"metadata": "public-description: Our system\nfused-systems-count: 1\n"} if year == 2020 else {})


def test_sdsv_2021_recipe_uses_dev_key_and_rejects_invalid_files(tmp_path):
    recipe = RecipeRunner("sdsv", tmp_path)
    key_rows = write_sdsv_corpus(recipe.corpus_directory, 2021)
    recipe.prepare_data("--dev-key", recipe.corpus_directory / "dev_key", "--eval-key", recipe.corpus_directory / "key")
    assert recipe.read_trial_rows() == key_rows and recipe.read_split("dev_test").load_trials().target.sum() == 6
    assert "expected the trials of" in recipe.prepare_data(
        "--dev-key", recipe.corpus_directory / "key", expected_status=1
    )
    write_lines(
        recipe.corpus_directory / "docs" / "model_enrollment.txt", ["model-id enroll-file-ids ...", "m enr_10050"]
    )
    assert "model_enrollment.txt:1: expected Task 1's header" in recipe.prepare_data(expected_status=1)


def test_reddots_recipe_converts_pcm_and_trains_on_background(tmp_path):
    recipe, background = RecipeRunner("reddots", tmp_path), tmp_path / "other"
    prompts = {31: "OK Google", 32: "My voice"}
    background_texts = {
        f"b{speaker}-{sentence}-{repetition}": prompts[sentence]
        for speaker, sentence, repetition in product(range(5), prompts, range(3))
    }
    for key, text in background_texts.items():
        write_synthetic_utterance(background / f"{key}.wav", key[:2], text, sample_rate=16000)
    write_lines(background / "train" / "wav.scp", [f"{key} {background / key}.wav" for key in background_texts])
    write_lines(background / "train" / "utt2spk", [f"{key} {key[:2]}" for key in background_texts])
    write_lines(background / "train" / "text", map(" ".join, background_texts.items()))
    write_lines(background / "lexicon.txt", ["OK OW K", "HELLO OW"])

    script = []
    for gender in "fm":
        pairs = list(product((f"{gender}0001", f"{gender}0002"), prompts))
        names = {
            (speaker, sentence): [
                f"{speaker}/2015031410150211{repetition}_{speaker}_{sentence}" for repetition in range(4)
            ]
            for speaker, sentence in pairs
        }
        for (speaker, sentence), repetition in product(pairs, range(4)):
            path = recipe.corpus_directory / "pcm" / f"{names[speaker, sentence][repetition]}.pcm"
            write_synthetic_utterance(
                path, speaker, prompts[sentence], sample_rate=16000, format="RAW", subtype="PCM_16"
            )
            script.append(f"{path.stem};{prompts[sentence]}\r\n")
        trn = [f"{speaker}_{sentence}\t{','.join(names[speaker, sentence][:3])}" for speaker, sentence in pairs]
        ndx = [
            f"{speaker}_{sentence},{names[test_speaker, test_sentence][3]},"
            f"{format_trial_flags(speaker == test_speaker, sentence == test_sentence)}"
            for (speaker, sentence), (test_speaker, test_sentence) in product(pairs, pairs)
        ]
        write_lines(recipe.corpus_directory / "ndx" / f"{gender}_part_01.trn", trn)
        write_lines(recipe.corpus_directory / "ndx" / f"{gender}_part_01.ndx", ndx)
    (recipe.corpus_directory / "infos").mkdir()
    (recipe.corpus_directory / "infos" / "script.txt").write_bytes(
        "".join([*script, "1_m0002_131;Café\r\n"]).encode("latin-1")
    )

    recipe.run_and_check_system("gmm_hmm", "--background", background)
    assert [trial[3] for trial in recipe.read_trial_rows()[:4]] == ["TC", "TW", "IC", "IW"]
    assert len(recipe.read_trial_rows()) == 32
    converted, rate = soundfile.read(recipe.data_directory / "wav" / "m0002-20150314101502113-32.wav", dtype="int16")
    assert rate == 16000 and np.array_equal(converted, np.fromfile(path, "<i2"))
    lexicon = (recipe.data_directory / "lexicon.txt").read_text().splitlines()
    assert "OK OW K" in lexicon and "voice V OY S" in lexicon and "ok OW K EY" not in lexicon

    # A background corpus with different words that cover the phones of the prompts.
    background_recipe = RecipeRunner("speechocean762", tmp_path / "ocean")
    pronunciations = {"GOAL": "G0 OW0 L", "CAKE": "K EY0 K", "MOVE": "M UW0 V", "SIGH": "S AY0", "ANNOY": "AX0 N OY1"}
    for split_name, speakers in (("train", range(3)), ("test", range(3, 7))):
        names = [f"0{speaker:04d}{repetition:04d}" for speaker, repetition in product(speakers, range(3))]
        for name in names:
            write_synthetic_utterance(
                background_recipe.corpus_directory / "WAVE" / f"SPEAKER{name[1:5]}" / f"{name}.WAV",
                name[1:5],
                " ".join(pronunciations),
                16000,
                2,
            )
        write_lines(
            background_recipe.corpus_directory / split_name / "text",
            [f"{name}\t{' '.join(pronunciations)}" for name in names],
        )
        write_lines(
            background_recipe.corpus_directory / split_name / "spk2gender",
            [f"{speaker:04d}\tm" for speaker in speakers],
        )
    write_lines(background_recipe.corpus_directory / "resource" / "lexicon.txt", map("\t".join, pronunciations.items()))
    background_recipe.prepare_data()
    assert np.isfinite(recipe.run_system("gmm_hmm", "--background", background_recipe.data_directory)).all()

    write_lines(recipe.corpus_directory / "ndx" / "m_part_01.ndx", [ndx[0], ndx[1].replace("N", "Y")])
    assert "m_part_01.ndx:2: expected" in recipe.prepare_data("--background", background, expected_status=1)


def test_rsr2015_recipe_prepares_part_1_passphrases(tmp_path):
    recipe, phrases = RecipeRunner("rsr2015", tmp_path), ("001", "017")
    for speaker_number, session, phrase in product(range(1, 10), (1, 2, 4, 7), (*phrases, "031")):
        speaker = f"m{speaker_number:03d}"
        path = recipe.corpus_directory / "sph" / "male" / speaker / f"{speaker}_{session:02d}_{phrase}.sph"
        write_synthetic_utterance(path, speaker_number, f"{phrase} please", **SPHERE_OPTIONS)
    key_directory = recipe.corpus_directory / "key" / "part1"
    for name, speakers, separator in (("_dev", ("m005", "m006"), " "), ("-eval", ("m007", "m008", "m009"), ",")):
        pairs = list(product(speakers, phrases))
        trn = [
            f"{speaker}_{phrase} "
            + separator.join(f"male/{speaker}/{speaker}_0{session}_{phrase}.sph" for session in "147")
            for speaker, phrase in pairs
        ]
        ndx = [
            f"{speaker}_{phrase},{test_speaker}/{test_speaker}_02_{test_phrase}.sph,"
            f"{format_trial_flags(speaker == test_speaker, phrase == test_phrase)}"
            for (speaker, phrase), (test_speaker, test_phrase) in product(pairs, pairs)
        ]
        write_lines(key_directory / "trn" / f"3sesspwd_{name[1:]}_m.trn", trn)
        write_lines(key_directory / "ndx" / f"3sess-pwd{name}_m.ndx", [line.replace(",", separator) for line in ndx])
    recipe.run_and_check_system("gmm_hmm")
    assert recipe.read_speakers("train") == {"m001", "m002", "m003", "m004"}
    assert len(recipe.read_trial_rows("dev")) == 16
    assert set(recipe.read_split("train").text.values()) == {"phrase001", "phrase017"}

    write_lines(tmp_path / "prompts", ["1 One please", "017 Seventeen please"])
    recipe.prepare_data("--prompts", tmp_path / "prompts")
    assert recipe.read_split("train").text["m001_01_001"] == "One please"


def test_rsr2015_recipe_prepares_part_3_prompts(tmp_path):
    recipe = RecipeRunner("rsr2015", tmp_path)
    rng = np.random.default_rng(0)
    digit_words = ("zero", "one", "two", "three")
    recording_ids = list(product(("01", "02"), ("061", "062", "063", "064")))
    digits = {
        recording_id: "-".join(map(str, rng.permutation(4)[: 3 if recording_id[1] == "064" else 4]))
        for recording_id in recording_ids
    }
    for speaker_number, recording_id in product(range(1, 9), recording_ids):
        speaker = f"m{speaker_number:03d}"
        path = recipe.corpus_directory / "sph" / "male" / speaker / f"{speaker}_{'_'.join(recording_id)}.sph"
        write_synthetic_utterance(
            path,
            speaker_number,
            " ".join(digit_words[int(digit)] for digit in digits[recording_id][::2]),
            duration_seconds=1.4,
            **SPHERE_OPTIONS,
        )
    speakers = ("m006", "m007", "m008")
    target_digits = digits["02", "064"]
    key_directory = recipe.corpus_directory / "key" / "part3"
    trn = [
        f"{speaker}_01 " + ",".join(f"male/{speaker}/{speaker}_01_06{phrase_digit}.sph" for phrase_digit in "123")
        for speaker in speakers
    ]
    ndx = [
        f"{prompt},{speaker}_01,{test_speaker}/{test_speaker}_02_064.sph,"
        f"{format_trial_flags(speaker == test_speaker, prompt == target_digits)}"
        for speaker, test_speaker, prompt in product(speakers, speakers, (target_digits, target_digits[::-1]))
    ]
    write_lines(key_directory / "trn" / "3seq10_eval_m.trn", trn)
    write_lines(key_directory / "ndx" / "3seq10-seq5_eval_m.ndx", ndx)
    write_lines(
        tmp_path / "prompts",
        [f"{'_'.join(recording_id)} {digit_string}" for recording_id, digit_string in digits.items()],
    )
    assert "--part 3 requires --prompts" in recipe.prepare_data("--part", "3", expected_status=2)
    recipe.run_and_check_system("gmm_hmm", "--part", "3", "--prompts", tmp_path / "prompts")
    prompt_words = [digit_words[int(digit)] for digit in target_digits[::2]]
    assert recipe.read_split("eval_test").prompts[f"m007_02_064-{target_digits[::-1]}"].split() == prompt_words[::-1]
    assert len(recipe.read_trial_rows()) == 18 and len(recipe.read_speakers("train")) == 5


def test_nist_sre_recipe_reads_lists_and_validates_sphere_headers(tmp_path, monkeypatch):
    recipe, lists = RecipeRunner("nist_sre", tmp_path), tmp_path / "lists"
    for speaker, name in product(range(7), ("{}", "tes{}")):
        path = recipe.corpus_directory / f"disc{len(name)}" / f"{name.format(speaker)}.sph"
        write_synthetic_utterance(
            path, speaker, "so what do you think of it", duration_seconds=3, subtype="ULAW", **SPHERE_OPTIONS
        )
    write_lines(
        lists / "train.lst", [f"s{speaker} {'FM'[speaker % 2]} {speaker} tes{speaker}.sph" for speaker in range(4)]
    )
    write_lines(lists / "eval.lst", [f"s{speaker} m {speaker}" for speaker in (4, 5, 6)])
    pairs = list(product((4, 5, 6), repeat=2))
    write_lines(
        lists / "eval.key",
        [
            f"s{speaker} tes{test_speaker} {'tgt' if speaker == test_speaker else 'imp'}"
            for speaker, test_speaker in pairs
        ],
    )
    recipe.run_and_check_system("gmm_ubm", "--lists", lists)
    assert recipe.read_split("train").gender_by_speaker == {"s0": "f", "s1": "m", "s2": "f", "s3": "m"}

    path.write_bytes(path.read_bytes().replace(b"-s4 ulaw", b"-s27 ulaw,embedded-shorten-v2.00"))
    write_lines(tmp_path / "bin" / "sph2pipe", ["#!/bin/sh"])
    (tmp_path / "bin" / "sph2pipe").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    recipe.prepare_data("--lists", lists)
    assert recipe.read_split("eval_test").tables["wav.scp"]["tes6"] == f"{tmp_path}/bin/sph2pipe -f wav -p '{path}' |"
    soundfile.write(path, np.zeros((80, 2)), 8000, **SPHERE_OPTIONS)
    assert "not a single-channel" in recipe.prepare_data("--lists", lists, expected_status=1)


def test_voxceleb_recipe_uses_trial_list_and_published_costs(tmp_path):
    recipe, test_names = RecipeRunner("voxceleb", tmp_path), []
    for speaker_number, video in product(range(7), ("aB3-E5", "_y8Xw6")):
        name = f"id1000{speaker_number}/{video}/00001.wav"
        write_synthetic_utterance(
            recipe.corpus_directory / ("dev", "test")[speaker_number > 3] / "wav" / name,
            speaker_number,
            f"so what about {video}",
            duration_seconds=3,
        )
        test_names += [name] * (speaker_number > 3)
    trials = [
        f"{int(enrollment_name[:7] == test_name[:7])} {enrollment_name} {test_name}"
        for enrollment_name, test_name in product(test_names, test_names)
        if enrollment_name != test_name
    ]
    write_lines(recipe.corpus_directory / "veri_test2.txt", trials)
    recipe.run_and_check_system("gmm_ubm")
    assert recipe.read_trial_rows()[0] == ["id10004-aB3-E5-00001", "id10004-_y8Xw6-00001", "target"]
    assert recipe.read_speakers("train") == {f"id1000{speaker_number}" for speaker_number in range(4)}
    [results] = tmp_path.rglob("results.json")
    assert json.loads(results.read_text())["costs"].items() >= {"miss": 1, "false_alarm": 1, "p_target": 0.01}.items()

    write_lines(tmp_path / "list", [*trials, f"0 {test_names[0]} id10009/gone/00001.wav"])
    assert "list:31: id10009/gone/00001.wav not found" in recipe.prepare_data(
        "--trials", tmp_path / "list", expected_status=1
    )
