import json
from html.parser import HTMLParser

import numpy as np
import pytest

from sayso.evaluation import metrics
from sayso.io.audio import write_wav
from sayso.io.tables import read_table, write_table
from sayso.io.trials import read_scores, read_trials
from support.runs import RecipeRun

MARKUP = '<img/src=x/onerror="alert(1)">$\\x$&amp;'


class ReportPage(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.attributes, self.text_nodes = set(), [], []
        self.feed((run.output_directory / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.text_nodes).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text_nodes.append(data)


def read_results(run):
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads((run.output_directory / "results.json").read_bytes(), parse_constant=reject_constant)


def read_class_scores(run, set_name):
    trials = read_trials(run.data_directory / f"{set_name}_test/trials")
    scores = read_scores(run.output_directory / f"scores/{set_name}.scores", trials)
    return scores[trials.target], scores[~trials.target]


@pytest.fixture(scope="module")
def completed_run(tiny_corpus, tmp_path_factory):
    run = RecipeRun(tiny_corpus, tmp_path_factory.mktemp("exp"))
    return run, run.run_in_process()


def test_stdout_json_and_html_match_score_file_metrics(completed_run):
    run, stdout = completed_run
    results, page = read_results(run), ReportPage(run)
    assert list(results["sets"]) == ["eval", "dev"]
    threshold = metrics.compute_eer_threshold(*read_class_scores(run, "dev"))
    for name, set_results in results["sets"].items():
        eer = 100 * metrics.compute_eer(*read_class_scores(run, name))
        assert set_results["pooled"]["eer"] == eer
        assert set_results["pooled"]["hter"] == pytest.approx(
            50 * sum(metrics.compute_error_rates(*read_class_scores(run, name), threshold))
        )
        assert f" {eer:.2f} " in stdout and f"Equal error rate {eer:.2f}" in page.text
    low, high = results["sets"]["dev"]["intervals"]["eer"]
    assert f"95% interval {low:.2f} to {high:.2f}" in page.text
    assert "they need at least 5 enrolled speakers" in page.text  # eval has 4


def test_report_includes_training_history_timings_and_note(completed_run):
    run, stdout = completed_run
    results, page = read_results(run), ReportPage(run)
    assert [row["pass"] for row in results["training"]["hmm"]] == [1, 2, 3, 4]
    assert list(results["seconds"]) == ["features", "train", "enroll", "score", "fuse"]
    assert "Training: hmm" in page.text and "By gender" in page.text and "By phrase" in page.text
    assert "synthetic" in page.text and "synthetic" in stdout.rpartition("Report:")[2]


def test_report_page_references_no_external_resources(completed_run):
    page = ReportPage(completed_run[0])
    assert "svg" in page.tags and not page.tags & {"script", "link", "img", "iframe"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))


def test_report_omits_actual_dcf_for_uncalibrated_system(completed_run):
    run, stdout = completed_run
    assert "act_dcf" not in json.dumps(read_results(run))
    assert "actDCF" not in stdout and "Actual DCF" not in ReportPage(run).text


def test_report_includes_actual_dcf_for_calibrated_system(tiny_corpus, tmp_path):
    (tmp_path / "calibrated.yaml").write_text("extends: gmm_hmm\nhmm: {gaussians: 80, rounds: 4}\nfusion: {folds: 2}\n")
    run = RecipeRun(tiny_corpus, tmp_path, str(tmp_path / "calibrated.yaml"))
    run.run_in_process()
    expected_dcf = metrics.compute_actual_dcf(*read_class_scores(run, "eval"))
    assert read_results(run)["sets"]["eval"]["pooled"]["act_dcf"] == expected_dcf
    assert (
        f"Actual DCF {expected_dcf:.3f}" in ReportPage(run).text
        and "Cost at other operating points" in ReportPage(run).text
    )


def test_report_stage_rejects_stale_scores_and_preserves_report(completed_run):
    run, _ = completed_run
    before = (run.output_directory / "report.html").read_bytes()
    assert "out of date" in run.run_in_process("--stage", 6, "--opt", "scorers.gmm_hmm.tau=3", expected_status=1)
    assert (run.output_directory / "report.html").read_bytes() == before


def test_report_omits_metrics_for_unlabeled_trials(tiny_copy, tmp_path):
    trials = tiny_copy / "eval_test/trials"
    trials.write_text("".join(" ".join(line.split()[:2]) + "\n" for line in trials.read_text().splitlines()))
    run = RecipeRun(tiny_copy, tmp_path / "exp")
    assert "the trials have no labels" in run.run_in_process("--sets", "eval")
    set_results = read_results(run)["sets"]["eval"]
    assert set_results["trials"] == len(run.read_scores()) and "pooled" not in set_results
    assert "Equal error rate" not in ReportPage(run).text


def test_report_escapes_markup_and_lists_excluded_utterance(tiny_copy, tmp_path):
    test_directory = tiny_copy / "eval_test"
    audio = read_table(test_directory / "wav.scp")
    silent_id, model = next(iter(audio)), read_trials(test_directory / "trials").models[0]
    word = read_table(tiny_copy / "eval_enroll/text").popitem()[1].split()[0]
    write_wav(tmp_path / "silent.wav", np.zeros(8000, np.float32), 8000)
    write_table(test_directory / "wav.scp", audio | {silent_id: str(tmp_path / "silent.wav")})
    write_table(test_directory / "utt2room", {test: f"room{index % 2}{MARKUP}" for index, test in enumerate(audio)})
    (tiny_copy / "NOTE").write_text(f"note{MARKUP}")
    replacements = {silent_id: f"test{MARKUP}", model: f"model{MARKUP}", word: f"w{MARKUP}w"}
    for path in [tiny_copy / "lexicon.txt", *tiny_copy.glob("*/*")]:
        lines = [[replacements.get(field, field) for field in line.split()] for line in path.read_text().splitlines()]
        path.write_text("".join(" ".join(fields) + "\n" for fields in lines))
    run = RecipeRun(tiny_copy, tmp_path / "exp")
    run.run_in_process("--sets", "eval")

    page, results = ReportPage(run), read_results(run)
    assert "img" not in page.tags
    assert all(f"{prefix}{MARKUP}" in page.text for prefix in ("test", "model", "room0", "note", "w"))
    assert list(results["left_out"]["eval_test"]) == [f"test{MARKUP}"]
    assert MARKUP not in "".join(trial["test"] for trial in results["sets"]["eval"]["hardest"]["targets"])


def test_report_handles_zero_eer(completed_run, tiny_copy, tmp_path):
    scores = completed_run[0].read_scores()
    median_score = np.median(list(scores.values()))
    lines = (f"{model} {test} {int(score > median_score)}\n" for (model, test), score in scores.items())
    (tiny_copy / "eval_test/trials").write_text("".join(lines))
    run = RecipeRun(tiny_copy, tmp_path / "exp")
    run.run_in_process()
    assert "Equal error rate 0.00" in ReportPage(run).text
    assert not any("nan" in value or "inf" in value for name, value in ReportPage(run).attributes if name == "points")
