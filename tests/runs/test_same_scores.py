"""Equivalent representations of the same data produce the same scores."""

import shlex
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from support.media import encode_media
from support.runs import RecipeRun, assert_same_scores
from support.trees import (
    read_text_table,
    replace_recording,
    replace_table_value,
    write_irregular_copy,
    write_text_table,
)

SPLIT_NAMES = ("train", "eval_enroll", "eval_test")
ROUNDING_TOLERANCE = 1e-4


def test_job_count_does_not_affect_scores(run, reference_scores):
    run.run_subprocess("--nj", 3)
    assert_same_scores(run.read_scores(), reference_scores)


def test_irregular_tables_and_unicode_paths_produce_same_scores(tiny_corpus, reference_scores, tmp_path):
    data_root = write_irregular_copy(tiny_corpus, tmp_path / "mes données: 1")
    run = RecipeRun(data_root, tmp_path / "essai n°2: 实验 [a]")
    run.run_subprocess(
        "--data", data_root.name, "--exp", run.experiment_root.name, "--nj", 2, cwd=tmp_path, env={"LC_ALL": "C"}
    )
    assert_same_scores(run.read_scores(), reference_scores, ROUNDING_TOLERANCE)
    trials = (data_root / "eval_test" / "trials").read_text(encoding="utf-8-sig").split("\n")
    assert list(run.read_scores()) == [tuple(line.split()[:2]) for line in trials if line.strip()]
    assert (run.output_directory / "report.html").exists()


def test_system_file_with_bom_and_crlf_produces_same_scores(run, reference_scores, tmp_path):
    lines = ["extends: gmm_hmm", "features: {mfcc: {kind: MFCC}}", "hmm: {gaussians: 80, rounds: 4, updates: 1}"]
    (tmp_path / "gmm_hmm.yaml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    replace(run, system=str(tmp_path / "gmm_hmm.yaml")).run_in_process()
    assert_same_scores(run.read_scores(), reference_scores)


def test_unicode_ids_and_words_produce_same_scores(run, reference_scores):
    """Use utterance ids without a speaker prefix, whose numeric and lexicographic orders differ."""
    word = next(iter(read_text_table(run.data_directory / "train" / "text").values())).split()[0]
    ids = [
        key for split_name in SPLIT_NAMES[1:] for key in read_text_table(run.data_directory / split_name / "wav.scp")
    ]
    replacements = {key: f"{index}_{index % 3}é" for index, key in enumerate(ids)} | {word: "صدا"}
    replacements |= {
        model: f"模型:{index}"
        for index, model in enumerate(read_text_table(run.data_directory / "eval_enroll" / "model2utt"))
    }
    for path in [
        run.data_directory / "lexicon.txt",
        *(path for split_name in SPLIT_NAMES for path in (run.data_directory / split_name).iterdir()),
    ]:
        lines = [[replacements.get(field, field) for field in line.split()] for line in path.read_text().splitlines()]
        path.write_text("".join(" ".join(line) + "\n" for line in lines), encoding="utf-8")
    run.run_in_process()
    expected_scores = {
        (replacements[model], replacements[test]): score for (model, test), score in reference_scores.items()
    }
    assert_same_scores(run.read_scores(), expected_scores, ROUNDING_TOLERANCE)


@pytest.mark.parametrize(
    ("header", "line", "labels"),
    [
        ("model test label\n", "{model} {test} {label}", ("Nontarget", "Target")),
        ("", "{model} {test} {label}", ("imp", "tgt")),
        ("", "{label} {model} {test}", ("0", "1")),
    ],
)
def test_alternative_trial_formats_produce_same_scores(run, reference_scores, header, line, labels):
    trials = [
        trial_line.split() for trial_line in (run.data_directory / "eval_test" / "trials").read_text().splitlines()
    ]
    lines = [line.format(model=model, test=test, label=labels[label == "target"]) for model, test, label, _ in trials]
    (run.data_directory / "eval_test" / "trials").write_text(header + "\n".join(lines))
    run.run_in_process()
    assert_same_scores(run.read_scores(), reference_scores)


def test_lossless_formats_pipes_and_relative_paths_produce_same_scores(run, reference_scores, monkeypatch):
    formats = [
        {"subtype": "PCM_24"},
        {"format": "WAVEX"},
        {"suffix": ".flac"},
        {"suffix": ".sph", "format": "NIST"},
        {"suffix": ".WAV"},
    ]
    monkeypatch.chdir(run.data_directory)
    for directory in (run.data_directory / split_name for split_name in SPLIT_NAMES):
        for line, format_options in enumerate(formats, 1):
            replace_recording(directory, line, lambda samples: samples, **format_options)
        replace_recording(directory, 6, lambda samples: samples / 32768, subtype="FLOAT")
        replace_recording(directory, 7, lambda samples: np.column_stack([samples, samples]))
        files = {line: replace_recording(directory, line, lambda samples: samples)[1] for line in (8, 9, 10, 11)}
        files[11].write_bytes(encode_media(*soundfile.read(files[11]), "ipod", "alac"))
        wav_bytes = files[8].read_bytes()
        files[8].write_bytes(wav_bytes[:4] + b"\xff" * 4 + wav_bytes[8:40] + b"\xff" * 4 + wav_bytes[44:])
        replace_table_value(directory / "wav.scp", 9, f"cat {shlex.quote(str(files[9]))} | cat |")
        replace_table_value(directory / "wav.scp", 10, files[10].relative_to(run.data_directory))
    run.run_in_process("--nj", 2)
    assert_same_scores(run.read_scores(), reference_scores, ROUNDING_TOLERANCE)


def test_extraction_batch_size_does_not_affect_scores(run, reference_scores, monkeypatch):
    monkeypatch.setattr("sayso.recipe.storage.audio.BATCH_SAMPLE_COUNT", 10_000)
    run.run_in_process("--nj", 1)
    assert_same_scores(run.read_scores(), reference_scores, ROUNDING_TOLERANCE)


def test_channel_setting_selects_audio_channel(run, reference_scores):
    for line in range(1, 17):
        replace_recording(
            run.data_directory / "eval_test", line, lambda samples: np.column_stack([samples[::-1], samples])
        )
    run.run_in_process("--opt", "audio.channel=1")
    assert_same_scores(run.read_scores(), reference_scores)


@pytest.mark.parametrize("entry", ["{}", "cat {} |"])
def test_segments_of_long_recordings_produce_same_scores(run, reference_scores, entry):
    for directory in (run.data_directory / split_name for split_name in SPLIT_NAMES):
        recordings = {
            key: soundfile.read(path, dtype="int16")[0] for key, path in read_text_table(directory / "wav.scp").items()
        }
        soundfile.write(directory / "all.wav", np.concatenate(list(recordings.values())), 8000)
        boundaries = np.cumsum([0, *map(len, recordings.values())]) / 8000
        boundaries[-1] += 0.004  # beyond the end of the audio, as is common with rounded times
        write_text_table(
            directory / "segments",
            {key: f"all {start:.6f} {end:.6f}" for key, start, end in zip(recordings, boundaries, boundaries[1:])},
        )
        write_text_table(directory / "wav.scp", {"all": entry.format(directory / "all.wav")})
    run.run_in_process()
    assert_same_scores(run.read_scores(), reference_scores, ROUNDING_TOLERANCE)


def test_kaldi_features_produce_same_scores(run, reference_scores, kaldi):
    def score_kaldi_features(name, command):
        for split_name in SPLIT_NAMES:
            directory = run.data_directory / split_name
            kaldi(command.format(f"{directory}/{name}.ark,{directory}/feats.scp"), cwd=directory)
            (directory / "wav.scp").unlink(missing_ok=True)
        feature_run = replace(run, experiment_root=run.experiment_root / name)
        feature_run.run_in_process()
        return feature_run.read_scores()

    uncompressed_scores = score_kaldi_features(
        "plain", "compute-mfcc-feats --sample-frequency=8000 --num-ceps=20 --dither=0 scp:wav.scp ark,scp:{}"
    )
    assert_same_scores(uncompressed_scores, reference_scores, 0.02)
    assert_same_scores(score_kaldi_features("text", "copy-feats ark:plain.ark ark,t,scp:{}"), uncompressed_scores, 0.02)
    for method in (2, 3, 5):  # the three compressed formats
        compressed_scores = score_kaldi_features(
            f"packed{method}", f"copy-feats --compress --compression-method={method} ark:plain.ark ark,scp:{{}}"
        )
        decompressed_scores = score_kaldi_features(
            f"unpacked{method}", f"copy-feats ark:packed{method}.ark ark,scp:{{}}"
        )
        assert_same_scores(compressed_scores, decompressed_scores, 0.02)


def test_feature_ranges_and_commands_produce_same_scores(run, tiny_run, reference_scores):
    for split_name in SPLIT_NAMES:
        (run.data_directory / split_name / "wav.scp").unlink()
        locations = read_text_table(tiny_run.output_directory / "feats" / split_name / "mfcc.scp")
        first_key, second_key, *_ = locations
        archive, offset = locations[second_key].rsplit(":", 1)
        modified_locations = {
            first_key: f"{locations[first_key]}[:,0:19]",
            second_key: f"tail -c +{int(offset) + 1} {archive} |",
        }
        write_text_table(run.data_directory / split_name / "feats.scp", locations | modified_locations)
    run.run_in_process()
    assert_same_scores(run.read_scores(), reference_scores, ROUNDING_TOLERANCE)
