import gzip

import numpy as np
import pytest

from sayso.core.errors import SaysoError
from sayso.io.trials import (
    TRIAL_TYPES,
    Trials,
    columns,
    read_labeled_scores,
    read_score_file,
    read_scores,
    read_trials,
    write_scores,
    write_trials,
)

CANONICAL_TEXT = "m1 é/1.wav target\nm1 你 nontarget\nm2 é/1.wav nontarget\n"
EXPECTED_TRIALS = [("m1 é/1.wav", True), ("m1 你", False), ("m2 é/1.wav", False)]


@pytest.fixture
def save_file(tmp_path):
    def write_content(text, name="f"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_content


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL_TEXT,
        "\ufeff" + CANONICAL_TEXT.replace("\n", "\r\n"),
        CANONICAL_TEXT.replace("\n", "\r"),
        CANONICAL_TEXT.replace(" ", "\t").rstrip(),
        CANONICAL_TEXT.replace(" ", "\u00a0"),
        "\n\n" + CANONICAL_TEXT.replace(" ", "  \t").replace("\n", " \n\n "),
        CANONICAL_TEXT.replace("nontarget", "NonTarget").replace(" target", " Target"),
        CANONICAL_TEXT.replace("nontarget", "imp").replace("target", "tgt"),
        CANONICAL_TEXT.replace("nontarget", "0").replace("target", "1"),
        "1 m1 é/1.wav\n0 m1 你\n0 m2 é/1.wav\n",
        "model-id evaluation-file-id label\n" + CANONICAL_TEXT,
        "\nmodelid\tsegmentid\ttargettype\n\n" + CANONICAL_TEXT,
        "# model test key\n" + CANONICAL_TEXT,
        "model test\n" + CANONICAL_TEXT,
        "sep=,\nResults of May,,\n,,\nmodel,test,label\n" + CANONICAL_TEXT.replace(" ", ","),
        "# made on Monday\nmodel test label\n" + CANONICAL_TEXT,
        "model test target\nm1 é/1.wav 1\nm1 你 0\nm2 é/1.wav 0\n",
        "utt1 utt2 label\n" + CANONICAL_TEXT,
        "label test side model\n1 é/1.wav 0 m1\n0 你 1 m1\n0 é/1.wav 1 m2\n",
        "segmentid\tnotes\tTarget Type\tModel ID\né/1.wav\t\ttarget\tm1\n你\ta b\timp\tm1\né/1.wav\t\timp\tm2\n",
        ',"test","enroll","label"\n0,"é/1.wav",m1,True\n1,你,m1,False\n,,,\n2,é/1.wav,m2,False\n',
        "m1 é/1.wav alaw 1 bonafide target notrim eval\nm1 你 ulaw 0 bonafide nontarget notrim eval\n"
        "m2 é/1.wav alaw 1 bonafide nontarget notrim eval\n",
        "1 m1 é/1.wav en\n0 m1 你 zh\n0 m2 é/1.wav en\n",
    ],
)
def test_read_trials_parses_all_layouts_identically(save_file, text):
    trials = read_trials(save_file(text))
    assert [(trials.format_name(row), trials.target[row]) for row in range(len(trials))] == EXPECTED_TRIALS


def test_read_trials_distinguishes_numeric_ids_from_leading_labels(save_file):
    trials = read_trials(save_file("1 7 0\n0 8 1\n"))
    assert (trials.models, trials.target.tolist()) == (["1", "0"], [False, True])


@pytest.mark.parametrize("delimiter", ["\t", ",", " "])
def test_header_orders_columns_in_every_chunk(save_file, trial_rows, delimiter):
    rows = [
        ("type", "test", "label", "model"),
        *((trial_type, test, label, model) for model, test, label, trial_type in trial_rows),
    ]
    trials = read_trials(save_file("".join(delimiter.join(row) + "\n" for row in rows)))
    assert [
        (trials.format_name(index), TRIAL_TYPES[trial_type]) for index, trial_type in enumerate(trials.trial_type)
    ] == [(f"{model} {test}", trial_type) for model, test, _, trial_type in trial_rows]


def test_read_trials_accepts_unlabeled_list(save_file):
    trials = read_trials(save_file("model-id evaluation-file-id\nm u\n"))
    assert (trials.format_name(0), len(trials), trials.target, trials.trial_type) == ("m u", 1, None, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m u targte\nm v target\n", "f:1: 'targte' is not a valid trial label"),
        ("m u target TC\n\nm v target XX\n", "f:3: 'XX' is not a valid trial type"),
        ("m u target\nm v\nm w x target\n", "f:2: this line has 2 fields, but the first has 3"),
        ("m,u,target\n", "f:1: expected `model utterance"),
        ("m u 1 0\nm v 0 1\n", "f:1: columns 3 and 4 could each be the label"),
        ("m u x target imp\n", "f:1: columns 4 and 5 could each be the label"),
        ("m u target\nmodel test label\nm v imp\n", "f:2: 'label' is not a valid trial label"),
        ("m u x y\n", "f:1: 'x' is not a valid trial label"),
        ("a b c label\nm u x 1\n", "f:1: no column is named 'model'"),
        ("model,test,label\nm,u,1\nm,,0\n", "f:3: the test in column 2 is ''"),
        ("model,test,label\nm,u,1,x\n", "f:2: this line has 4 fields, but the header has 3"),
        ("test label model\nu 1 m\n\nu 0 m\n", "f:4: 'm u' is listed as both .* on line 2"),
        ("model test\n\n", "no trials"),
        (b"m u\nm \xe9\n", "f:2: this is not UTF-8"),
        ("m u\nm " + "u" * 513, "f:2: a field is longer"),
        pytest.param("u" * 2_000_000, "f:1: this line is over", id="overlong_line"),
    ],
)
def test_read_trials_rejects_invalid_list_with_line_number(save_file, text, message):
    with pytest.raises(SaysoError, match=message):
        read_trials(save_file(text))


@pytest.fixture
def trial_rows(monkeypatch):
    """Return trial rows that span many chunks. The ids grow in count and length, and have long common prefixes."""
    monkeypatch.setattr(columns, "_CHUNK_BYTES", 4096)
    rng = np.random.default_rng(0)
    lines = {
        (f"m{rng.integers(1 + row // 9)}", "é" * (row // 1000) * 3 + f"u{row // 2}"): str(rng.choice(TRIAL_TYPES))
        for row in range(6000)
    }
    return [
        (*trial, "target" if trial_type == "TC" else "nontarget", trial_type) for trial, trial_type in lines.items()
    ]


def test_trials_round_trip_across_chunks(save_file, tmp_path, trial_rows):
    text = "".join(" ".join(fields) + "\n" for fields in trial_rows)
    trials = read_trials(save_file(text.replace("\n", "\r\n")))
    assert trials.tests == list(dict.fromkeys(fields[1] for fields in trial_rows))
    assert [trials.models[index] for index in trials.model] == [fields[0] for fields in trial_rows]
    write_trials(tmp_path / "copy", trials)
    assert (tmp_path / "copy").read_text() == text
    with pytest.raises(SaysoError, match=f"f:{len(trial_rows) + 1}: 'maybe'"):
        read_trials(save_file(text + "m u maybe TC\n"))


@pytest.mark.parametrize("max_exponent", [0, 5, 20])
def test_write_scores_matches_printf_formatting(tmp_path, max_exponent):
    rng = np.random.default_rng(max_exponent)
    scores = np.append(rng.normal(size=20_000) * 10.0 ** rng.uniform(-3, max_exponent, 20_000), [0, -10, 9.9999999])
    scores = scores[(np.abs(scores) > 1e-6) | (scores == 0)]
    zeros = np.zeros(len(scores), np.int32)
    write_scores(tmp_path / "s", Trials(["m"], ["é"], zeros, zeros), scores)
    assert (tmp_path / "s").read_text().splitlines() == [f"m é {score:.6f}" for score in scores]


def test_read_score_file_matches_float_parsing(save_file):
    rng = np.random.default_rng(0)
    tokens = [f"{rng.normal() * 10.0 ** rng.integers(12):.{rng.integers(12)}f}" for _ in range(3000)]
    tokens += [".5", "-.5", "5.", "+1", "007", "1E-3", "999999999999999", "0.1234567890123456789"]
    _, scores = read_score_file(save_file("".join(f"m u {token}\n" for token in tokens)))
    assert scores.tolist() == [float(token) for token in tokens]


@pytest.mark.parametrize("token", ["-", ".", "1.2.3", "1-2", "--1", "1e", "inf", "1e999"])
def test_read_score_file_rejects_malformed_or_nonfinite_score(save_file, token):
    with pytest.raises(SaysoError, match=r"f:2: .* is not a finite number"):
        read_score_file(save_file(f"m u 1\nm v {token}\n"))


def test_read_scores_matches_trials_in_any_order(save_file, trial_rows):
    trials = read_trials(save_file("".join(f"{model} {test}\n" for model, test, *_ in trial_rows)))
    score_by_name = {trials.format_name(row): row / 8 for row in range(len(trials))} | {"other u0": 1, "m0 other": 2}
    lines = np.random.default_rng(0).permutation([f"{name} {value}\n" for name, value in score_by_name.items()])
    expected = [score_by_name[trials.format_name(row)] for row in range(len(trials))]
    assert read_scores(save_file("".join(lines), "s"), trials).tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m v 1\nn u 1\n", "1 of 2 trials have no score; the first is 'm u'"),
        ("m u 1\nm v 2\nm u 3\n", "s:1: the trial 'm u' has two different scores"),
        ("m u 1\nm v nan\n", "s:2: 'nan' is not a finite number"),
        ("m u 1,5\nm v 2\n", "s:1: '1,5' is not a finite number"),
        ("m u\n", "s:1: expected `model utterance score`"),
        ("m u x 1.5 2.5\n", "s:1: columns 4 and 5 could each be the score"),
        ("model test raw_score norm_score\nm u 1 2\n", "s:1: columns 'raw_score' and 'norm_score' could each"),
    ],
)
def test_read_scores_rejects_invalid_file(save_file, text, message):
    with pytest.raises(SaysoError, match=message):
        read_scores(save_file(text, "s"), read_trials(save_file("m u\nm v\n")))


@pytest.mark.parametrize(
    "text",
    [
        "model test LLR\nm u -1.5e0\n",
        "-1.5 m u\n",
        "m u -1.5 target\n",
        "score\ttest\tmodel\n-1.5\tu\tm\n",
        "test model duration score\nu m 2.5 -1.5\n",
        "speaker;utterance;raw_score;model;score\nx;u;3;m;-1.5\n",
        "Test ID Model ID Score\nu m -1.5\n",
        "m u 0 -1.5\n",
        "m u alaw target -1.5\n",
        "-1.5 m u 1\n",
        "m u -1.5 2.5 eval\n",
    ],
)
def test_read_score_file_parses_alternative_layouts(save_file, text):
    trials, scores = read_score_file(save_file(text))
    assert (trials.format_name(0), scores.tolist()) == ("m u", [-1.5])


@pytest.mark.parametrize(
    "text", ["1.5 target\n-2 nontarget\n", "label,side,score\n1,0,1.5\n0,1,-2\n", "m u 1.5 tgt\nm v -2 imp\n"]
)
def test_read_labeled_scores_parses_compute_eer_input(save_file, text):
    scores, target = read_labeled_scores(save_file(text))
    assert (scores.tolist(), target.tolist()) == ([1.5, -2], [True, False])


def test_write_scores_rejects_nonfinite_scores(save_file, tmp_path):
    with pytest.raises(SaysoError, match="'m v'"):
        write_scores(tmp_path / "s", read_trials(save_file("m u\nm v\n")), np.array([0, np.inf]))
    assert not (tmp_path / "s").exists()


def test_write_scores_compresses_gz_path(tmp_path):
    (tmp_path / "trials").write_text("m a\nm b\n")
    trials = read_trials(tmp_path / "trials")
    write_scores(tmp_path / "scores.gz", trials, np.array([1.5, -2]))
    assert gzip.decompress((tmp_path / "scores.gz").read_bytes()) == b"m a 1.500000\nm b -2.000000\n"
    assert read_scores(tmp_path / "scores.gz", trials).tolist() == [1.5, -2]


def test_duplicate_trials_are_read_once_and_written_as_listed(save_file, tmp_path):
    text = "b y target\na x nontarget\nb y target\na y nontarget\na x nontarget\n"
    trials = read_trials(save_file(text))
    assert [trials.format_name(row) for row in range(len(trials))] == ["b y", "a x", "a y"]
    write_trials(tmp_path / "copy", trials)
    assert (tmp_path / "copy").read_text() == text
    write_scores(tmp_path / "scores", trials, np.array([1.0, 2, 3]))
    assert np.loadtxt(tmp_path / "scores", usecols=2).tolist() == [1, 2, 1, 3, 2]
    assert read_scores(tmp_path / "scores", trials).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a x 1\n\na y 0\na x 1\na x 0\n", ":5: 'a x' is listed as both target and nontarget, here and on line 1"),
        ("a x 0 IC\na x 0 IW\n", ":2: 'a x' is listed as two trial types"),
        ("a x 0 IC\na x 1 IC\n", ":2: the label contradicts the trial type"),
        ("a x 1 TW\na y 0 TC\n", ":2: the label contradicts the trial type"),
    ],
)
def test_read_trials_rejects_conflicting_labels(save_file, text, message):
    with pytest.raises(SaysoError, match=message):
        read_trials(save_file(text))
