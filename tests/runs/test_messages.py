"""Invalid input produces an error message with its location, cause and remedy, before any training."""

import numpy as np
import pytest

from sayso.io.kaldi.archive import read_script, write_archive
from support.trees import append_line, read_text_table, replace_recording, replace_table_value


def get_error_message(run, *flags, status=1):
    output = run.run_in_process(*flags, expected_status=status)
    assert not (run.output_directory / "final.mdl").exists() and output.count("error:") == 1, output
    return output[output.index("error:") :]


def test_run_lists_all_missing_words(run):
    replace_table_value(run.data_directory / "train" / "text", 3, "passwrod")
    replace_table_value(run.data_directory / "eval_enroll" / "text", 1, "sezame")
    message = get_error_message(run)
    assert f"{run.data_directory}/train/text:3: the word 'passwrod'" in message and "sezame" in message
    assert (run.output_directory / "missing_words.txt").read_text() == "passwrod\nsezame\n"


def test_run_rejects_enrolled_word_with_untrained_phone(run):
    append_line(run.data_directory / "lexicon.txt", "loch l o x")
    for line in range(1, 17):
        replace_table_value(run.data_directory / "eval_enroll" / "text", line, "loch")
    message = get_error_message(run)
    assert f"{run.data_directory}/eval_enroll/text:1: " in message and "loch" in message and "training" in message


@pytest.mark.parametrize(
    ("name", "line", "expected"),
    [
        ("eval_test/trials", "nobody {test} target TC", "nobody"),
        ("eval_test/trials", "{model} nothing target TC", "nothing"),
        ("eval_enroll/model2utt", "newcomer nothing", "nothing"),
        ("eval_enroll/model2utt", "{model} nothing", "line 1"),
    ],
)
def test_run_rejects_unknown_or_duplicate_id(run, reference_scores, name, line, expected):
    model, test = next(iter(reference_scores))
    line_number = append_line(run.data_directory / name, line.format(model=model, test=test))
    message = get_error_message(run)
    assert f"{run.data_directory / name}:{line_number}: " in message and expected in message


@pytest.mark.parametrize("name", ["train/wav.scp", "eval_enroll/model2utt", "eval_test/trials", "lexicon.txt"])
def test_run_rejects_empty_table(run, name):
    (run.data_directory / name).write_text("\n")
    assert str(run.data_directory / name) in get_error_message(run)


def test_run_rejects_non_utf8_table(run):
    (run.data_directory / "train" / "text").write_text(
        (run.data_directory / "train" / "text").read_text(), encoding="utf-16"
    )
    message = get_error_message(run)
    assert f"{run.data_directory}/train/text" in message and "UTF-8" in message


def test_run_rejects_model_with_mixed_transcripts(run):
    text = read_text_table(run.data_directory / "eval_enroll" / "text")
    replace_table_value(
        run.data_directory / "eval_enroll" / "model2utt",
        2,
        " ".join({transcript: key for key, transcript in text.items()}.values()),
    )
    assert "eval_enroll/model2utt:2: the utterances of model" in get_error_message(run)


def test_run_rejects_model_without_usable_audio(run):
    silent_utterance, _ = replace_recording(run.data_directory / "eval_enroll", 1, np.zeros_like)
    replace_table_value(run.data_directory / "eval_enroll" / "model2utt", 1, silent_utterance)
    message = get_error_message(run)
    assert "eval_enroll/model2utt:1: " in message and "no usable audio (silent)" in message


def test_run_rejects_model_with_audio_too_short_for_phrase(run):
    short_utterance, _ = replace_recording(run.data_directory / "eval_enroll", 1, lambda samples: samples[4000:4500])
    replace_table_value(run.data_directory / "eval_enroll" / "model2utt", 1, short_utterance)
    assert "no usable audio (too short" in run.run_in_process(expected_status=1)  # detected only after HMM training
    assert not (run.output_directory / "scores").exists()


def test_run_rejects_missing_recording(run):
    replace_table_value(run.data_directory / "eval_test" / "wav.scp", 4, run.data_directory / "lost.wav")
    message = get_error_message(run)
    assert "eval_test/wav.scp:4: " in message and "does not exist" in message


def test_run_reports_stderr_of_failing_command(run):
    replace_table_value(run.data_directory / "eval_test" / "wav.scp", 4, "echo no tape | tr a-z A-Z >&2; exit 3 |")
    message = get_error_message(run)
    assert "eval_test/wav.scp:4: " in message and "NO TAPE" in message


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:5000])


def write_shorten_sphere_file(path):
    fields = "sample_rate -i 8000\nchannel_count -i 1\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    path.write_bytes(f"NIST_1A\n   1024\n{fields}".encode().ljust(1024) + b"ajkg" + bytes(100))


@pytest.mark.parametrize(
    ("corrupt_file", "expected"), [(truncate_file, "truncated"), (write_shorten_sphere_file, "sph2pipe")]
)
def test_run_rejects_corrupt_enrollment_recording(run, corrupt_file, expected):
    corrupt_file(replace_recording(run.data_directory / "eval_enroll", 2, lambda samples: samples)[1])
    message = get_error_message(run)
    assert "eval_enroll/wav.scp:2: " in message and expected in message


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda matrix: matrix[:, :13], "have 13 columns"),
        (lambda matrix: matrix[0], "vector"),
        (lambda matrix: matrix * np.nan, "NaN"),
        (None, "truncated"),
    ],
)
def test_run_rejects_invalid_features(run, tiny_run, transform, expected):
    test_directory = run.data_directory / "eval_test"
    (test_directory / "wav.scp").unlink()
    matrices = read_script(tiny_run.output_directory / "feats" / "eval_test" / "mfcc.scp")
    write_archive(
        test_directory / "feats.ark",
        [(key, transform(matrix) if transform else matrix) for key, matrix in matrices],
        test_directory / "feats.scp",
    )
    if transform is None:
        truncate_file(test_directory / "feats.ark")
    message = get_error_message(run)
    assert str(test_directory / "feats.") in message and expected in message


@pytest.mark.parametrize(
    ("flags", "status", "expected"),
    [
        (["--stop-stgae", 2], 2, "Did you mean --stop-stage?"),
        (["--opt", "hmm.gausians=5"], 1, "Did you mean gaussians?"),
        (["--opt", "hmm.gaussians=many"], 1, "expected an integer"),
        (["--system", "gmm_hm"], 1, "Did you mean gmm_hmm?"),
        (["--sets", "evl"], 1, "Did you mean eval?"),
        (["--stage", 2], 1, "stage 1 (features.train) has not run. Run with --stage 1."),
        (["--stage", 4], 1, "has not run"),
        (["--nj", 0], 2, "expected an integer in the range 1 to 10000"),
    ],
)
def test_run_rejects_invalid_arguments(run, flags, status, expected):
    assert expected in get_error_message(run, *flags, status=status)


def test_run_suggests_correction_for_misspelled_yaml_key(run, tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: gmm_hmm\nfeatures:\n  mfcc:\n    cepstar: 13\n")
    message = get_error_message(run, "--system", tmp_path / "mine.yaml")
    assert f"{tmp_path}/mine.yaml:4: " in message and "Did you mean cepstra?" in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "mine.yaml:1: expected lines of the form"),
        ("extends: gmm_hmm\nhmm:\n\tgaussians: 5\n", r"\tgaussians"),
        ("extends: gmm_hmm\nhmm:\n  gaussians:\xa05\n  rounds: 2\n", r"gaussians:\xa05"),
    ],
)
def test_run_reports_empty_yaml_and_invisible_characters(run, tmp_path, text, expected):
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    assert expected in get_error_message(run, "--system", tmp_path / "mine.yaml")
