import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from sayso.evaluation import metrics
from sayso.io.trials import write_scores

SCORE_PATH = "old/scores/eval.scores"
COMPUTE_EER_SCRIPT = Path(__file__).parents[2] / "utils/compute_eer.py"


def get_class_scores(scored_trials, mask=True):
    return scored_trials.scores[mask & scored_trials.trials.target], scored_trials.scores[
        mask & ~scored_trials.trials.target
    ]


def format_kaldi_scores(scored_trials):
    return "".join(
        f"{score} {'' if is_target else 'non'}target\n"
        for score, is_target in zip(scored_trials.scores, scored_trials.trials.target)
    )


def test_score_derives_breakdowns_from_data_directories(run_tool, eval_scored_trials):
    results = json.loads(run_tool("score.py", "eval_test", SCORE_PATH, "--json"))
    assert list(results["breakdowns"]) == ["trial type", "gender", "lang", "gender and lang", "phrase"]
    assert results["pooled"]["eer"] == pytest.approx(100 * metrics.compute_eer(*get_class_scores(eval_scored_trials)))
    model, test = eval_scored_trials.trials.model, eval_scored_trials.trials.test
    for factor, group, mask in [
        ("phrase", "close", model % 2 == 1),
        ("gender and lang", "female, fa", (model < 8) & (test % 2 == 1)),
    ]:
        assert results["breakdowns"][factor][group]["cllr"] == pytest.approx(
            metrics.compute_cllr(*get_class_scores(eval_scored_trials, mask))
        )


def test_score_uses_dev_threshold(run_tool, eval_scored_trials):
    eval_results = json.loads(run_tool("score.py", "eval_test", "new", "--json", "--dev", "dev_test", "new"))
    dev_results = json.loads(run_tool("score.py", "dev_test", "new", "--json", "--dev", "dev_test", "new"))
    assert dev_results["pooled"]["far"] == pytest.approx(dev_results["pooled"]["frr"], abs=0.1)
    assert eval_results["threshold"] == dev_results["threshold"]
    assert eval_results["pooled"]["far"] == pytest.approx(
        100 * np.mean(get_class_scores(eval_scored_trials)[1] >= dev_results["threshold"])
    )


def test_score_prints_expected_metrics_table(run_tool, eval_scored_trials):
    lines = run_tool(
        "score.py", "eval_test/trials", SCORE_PATH, "--raw", "--intervals", "--p-target", "0.05"
    ).splitlines()
    eer, dcf = (
        metrics.compute_eer(*get_class_scores(eval_scored_trials)),
        metrics.compute_min_dcf(*get_class_scores(eval_scored_trials), metrics.Costs(p_target=0.05)),
    )
    assert lines[0].split() == ["eval", "Targets", "Non-targets", "EER", "%", "minDCF", "minCllr"]
    assert lines[1].split()[:5] == ["pooled", "120", "2,760", f"{100 * eer:.2f}", f"{dcf:.3f}"]
    assert lines[-2] == "DCF costs: Cmiss 10, Cfa 1, Ptarget 0.05"
    assert lines[-1].startswith("95% intervals over 12 speakers")


def test_score_uses_data_tree_costs_unless_overridden(run_tool, eval_scored_trials):
    Path("costs").write_text("miss 1\np_target 0.05\n")
    for flags, costs in [([], metrics.Costs(1, 1, 0.05)), (["--c-miss", 3], metrics.Costs(3, 1, 0.05))]:
        results = json.loads(run_tool("score.py", "eval_test", SCORE_PATH, "--json", *flags))
        assert results["pooled"]["min_dcf"] == metrics.compute_min_dcf(*get_class_scores(eval_scored_trials), costs)
    for text in ("miss 1\ncfa 1", "miss 1\np_target 1%", "miss 1\np_target 5"):
        Path("costs").write_text(text)
        assert "costs:2: " in run_tool("score.py", "eval_test", SCORE_PATH, expected_status=1)


def test_score_counts_duplicate_trial_once(run_tool, eval_scored_trials):
    before = json.loads(run_tool("score.py", "eval_test", SCORE_PATH, "--json"))
    lines = Path("eval_test/trials").read_text().splitlines(keepends=True)
    Path("eval_test/trials").write_text("".join(lines + lines[:100] * 9))
    after = json.loads(run_tool("score.py", "eval_test", SCORE_PATH, "--json"))
    assert after == before | {"cautions": ["900 lines repeat a trial. Each trial counts once."]}


def test_score_reports_error_bound_for_three_targets(run_tool, eval_scored_trials):
    Path("list").write_text("".join(f"m t{index} {int(index < 3)}\n" for index in range(200)))
    Path("scores").write_text("".join(f"m t{index} {-index}\n" for index in range(200)))
    stdout = run_tool("score.py", "list", "scores")
    assert "3 target trials are too few" in stdout and "could be 63%" in stdout  # 0.37 cubed is 0.05


def test_score_accepts_trial_list_without_data_directory(run_tool, eval_scored_trials):
    Path("list.txt").write_text(Path("eval_test/trials").read_text())
    results = json.loads(run_tool("score.py", "list.txt", SCORE_PATH, "--json"))
    assert results["speakers"] == 12
    assert list(results["breakdowns"]) == ["trial type"]


@pytest.mark.parametrize(
    ("trials", "message"),
    [("m0 t0\n", "no labels"), ("m0 t0 target\n", "no non-target"), ("m0 t0 1\nm0 new 0\n", "'m0 new'")],
)
def test_score_reports_unusable_trial_list(run_tool, eval_scored_trials, trials, message):
    Path("list").write_text(trials)
    assert message in run_tool("score.py", "list", SCORE_PATH, expected_status=1)


def test_compute_eer_reads_stdin_or_score_file(run_tool, eval_scored_trials):
    expected = f"{100 * metrics.compute_eer(*get_class_scores(eval_scored_trials)):.4g}\n"
    assert run_tool("compute_eer.py", SCORE_PATH, "eval_test/trials") == expected
    environment = {"PYTHONPATH": str(COMPUTE_EER_SCRIPT.parents[1] / "steps/libs")}
    stdout = subprocess.check_output(
        [sys.executable, COMPUTE_EER_SCRIPT, "-"],
        input=format_kaldi_scores(eval_scored_trials),
        text=True,
        env=environment,
    )
    assert stdout == expected


def test_compute_eer_matches_kaldi_within_one_target_trial(run_tool, eval_scored_trials, kaldi):
    Path("lines").write_text(format_kaldi_scores(eval_scored_trials))
    assert float(run_tool("compute_eer.py", "lines")) == pytest.approx(float(kaldi("compute-eer lines")), abs=100 / 120)


def test_compute_min_dcf_defaults_to_kaldi_costs(run_tool, eval_scored_trials):
    for flags, costs in [([], metrics.Costs(1, 1, 0.01)), (["--c-miss", 10], metrics.Costs(10, 1, 0.01))]:
        stdout = run_tool("compute_min_dcf.py", *flags, SCORE_PATH, "eval_test/trials")
        assert stdout == f"{metrics.compute_min_dcf(*get_class_scores(eval_scored_trials), costs):.4f}\n"


def test_plot_det_renders_curve_labels_literally(run_tool, eval_scored_trials):
    run_tool("plot_det.py", "eval_test", "old", "new", "det.svg", "--by", "lang", "--name", r"$\x$", "--name", "_<b>")
    texts = [text.split(" (EER")[0] for text in ElementTree.parse("det.svg").getroot().itertext() if "EER" in text]
    assert texts == [r"$\x$, lang: en", r"$\x$, lang: fa", "_<b>, lang: en", "_<b>, lang: fa"]


def test_plot_det_does_not_overwrite_score_file(run_tool, eval_scored_trials):
    before = Path(SCORE_PATH).read_bytes()
    assert ".png" in run_tool("plot_det.py", "eval_test", "new", SCORE_PATH, expected_status=1)
    assert Path(SCORE_PATH).read_bytes() == before


def test_plot_det_lists_available_breakdowns(run_tool, eval_scored_trials):
    assert "type, gender, lang" in run_tool("plot_det.py", "eval_test", "old", "a.png", "--by", "x", expected_status=1)


def test_compare_systems_reports_hter_significance(run_tool, eval_scored_trials):
    dev_options = ["--dev", "dev_test", "old/scores/dev.scores", "new"]
    comparison = json.loads(run_tool("compare_systems.py", "eval_test", SCORE_PATH, "new", *dev_options, "--json"))
    assert list(comparison["systems"]) == ["old", "new"]
    single_system_results = json.loads(run_tool("score.py", "eval_test", "new", "--dev", "dev_test", "new", "--json"))
    assert comparison["systems"]["new"]["pooled"]["hter"] == single_system_results["pooled"]["hter"]
    difference = comparison["differences"]["new"]["hter"]
    assert difference["interval"][1] < 0 and difference["z"] < 0


def test_comparison_page_escapes_names_and_omits_calibration_metrics_for_raw_scores(run_tool, eval_scored_trials):
    Path("old/results.json").write_text('{"calibrated": false}')
    Path("new/results.json").write_text('{"calibrated": true}')
    write_scores("<script>.scores", eval_scored_trials.trials, -eval_scored_trials.scores)
    stdout = run_tool("compare_systems.py", "eval_test", "old", "new", "<script>.scores", "--html", "page.html")
    assert [line.split().count("-") for line in stdout.splitlines()[1:4]] == [2, 0, 0]
    page = Path("page.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert '"better">better' in page and '"worse">worse' in page


def test_compare_systems_requires_dev_scores_per_system(run_tool, eval_scored_trials):
    arguments = ["eval_test", SCORE_PATH, "new", "--dev", "dev_test"]
    assert "each of the 2 systems" in run_tool("compare_systems.py", *arguments, expected_status=2)
