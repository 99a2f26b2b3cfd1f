from xml.etree import ElementTree

import pytest

from sayso.io.lexicon import read_lexicon
from sayso.io.tables import read_table


def test_explain_trial_phones_match_phrase_and_sum_to_score(run_tool, tiny_run, tmp_path):
    scores, image_path = tiny_run.read_scores(), tmp_path / "trial.svg"
    model, test = min(scores, key=scores.get)
    stdout = run_tool(
        "explain_trial.py", tiny_run.data_directory / "eval_test", tiny_run.output_directory, model, test, image_path
    )
    _, *rows, total_row = map(str.split, stdout.splitlines())
    assert float(total_row[1]) == pytest.approx(scores[model, test], abs=1e-3)
    assert sum(float(row[3]) for row in rows) == pytest.approx(scores[model, test], abs=2e-3)

    words = read_table(tiny_run.output_directory / "models/eval/text")[model].split()
    lexicon = read_lexicon(tiny_run.data_directory).pronunciations
    phones = [phone for word in words for phone in lexicon[word][0]]
    assert [row[0] for row in rows if row[0] in phones] == phones
    svg_texts = [text.strip() for text in ElementTree.parse(image_path).getroot().itertext()]
    assert [text for text in svg_texts if text in phones] == phones and "kHz" in svg_texts


def test_explain_trial_reports_invalid_arguments(run_tool, tiny_run, tmp_path):
    model, test = next(iter(tiny_run.read_scores()))
    for arguments, message in [
        ([tiny_run.output_directory, f"{model}x", test], f"no model '{model}x'. Did you mean {model}?"),
        ([tiny_run.output_directory, model, "other"], "no test 'other'"),
        ([tiny_run.output_directory, model, test, "--scorer", "x"], "--scorer must be one of gmm_hmm for"),
        ([tmp_path, model, test], "it has no models for"),
    ]:
        assert message in run_tool(
            "explain_trial.py", tiny_run.data_directory / "eval_test", *arguments, tmp_path / "a.png", expected_status=1
        )
    assert not list(tmp_path.iterdir())
