import json
from itertools import product

import numpy as np
import pytest

from sayso.core.errors import SaysoError
from sayso.corpus.folds import split_into_folds
from sayso.corpus.protocol import ProtocolSettings
from sayso.corpus.utterance import Utterance
from sayso.evaluation.metrics import compute_eer
from support.miniature import RecipeRunner, write_synthetic_utterance


def get_speakers(utterances):
    return {utterance.speaker for utterance in utterances}


def make_utterances(genders):
    pairs = product(enumerate(genders), range(4))
    return [
        Utterance(f"{speaker_index}-{repetition}", "", str(speaker_index), "open", gender)
        for (speaker_index, gender), repetition in pairs
    ]


@pytest.mark.parametrize(("genders", "fold_count"), [("m" * 17 + "fff", 5), ("mf" * 10, 3), ("mmmfff", 3)])
def test_split_into_folds_evaluates_each_speaker_once_with_disjoint_sets(genders, fold_count):
    utterances = make_utterances(genders)
    splits, _ = split_into_folds([*utterances, Utterance("x", "", "once", "open")], fold_count, 2, ProtocolSettings())
    assert sorted(speaker for split in splits for speaker in get_speakers(split["eval"])) == sorted(
        get_speakers(utterances)
    )
    for split in splits:
        assert sum(len(get_speakers(subset)) for subset in split.values()) == len(genders) + 1
        assert len(get_speakers(split["dev"])) == 2 and len(get_speakers(split["eval"])) >= 2
        eval_genders = [genders[int(speaker)] for speaker in get_speakers(split["eval"])]
        assert len(genders) < 20 or 1 not in (
            eval_genders.count("m"),
            eval_genders.count("f"),
        )  # every speaker has a same-gender impostor


def test_split_into_folds_rejects_too_many_folds():
    with pytest.raises(SaysoError, match="For 4 folds, 8 speakers are required"):
        split_into_folds(make_utterances("mmmmmmm"), 4, 0, ProtocolSettings())


def test_custom_recipe_pools_fold_metrics_from_file_name_labels(tmp_path):
    recipe = RecipeRunner("custom", tmp_path)
    for speaker, phrase, session in product(range(8), range(2), range(5)):
        write_synthetic_utterance(
            recipe.corpus_directory / f"R{session % 2}S{speaker}T{phrase}D{session}.wav", speaker, f"phrase{phrase} now"
        )
    options = ("--pattern", "R{room}S{speaker}T{phrase}D{session}.wav", "--dev-speakers", "0")
    recipe.run_and_check_system("gmm_hmm", *options, "--folds", "2")
    assert recipe.read_speakers("eval_test") == set("01234567")

    scores = {}
    for fold in ("fold1", "fold2"):
        assert not recipe.read_speakers(f"{fold}/train") & recipe.read_speakers(f"{fold}/eval_test")
        lines = (recipe.experiment_root / "gmm_hmm" / fold / "scores/eval.scores").read_text().splitlines()
        scores |= {(model, test): float(score) for model, test, score in map(str.split, lines)}
    trials = recipe.read_trial_rows()
    pooled_scores, is_target = (
        np.array([scores[row[0], row[1]] for row in trials]),
        np.array([row[3] == "TC" for row in trials]),
    )
    eval_results = json.loads((recipe.experiment_root / "gmm_hmm/results.json").read_text())["sets"]["eval"]
    assert len(trials) == len(scores) and eval_results["speakers"] == 8
    assert eval_results["pooled"]["eer"] == pytest.approx(
        100 * compute_eer(pooled_scores[is_target], pooled_scores[~is_target])
    )
    assert list(eval_results["breakdowns"]["room"]) == ["0", "1"] and list(eval_results["breakdowns"]["fold"]) == [
        "1",
        "2",
    ]

    assert "mutually exclusive" in recipe.prepare_data(
        *options, "--folds", "2", "--eval-speakers", "2", expected_status=1
    )
    recipe.prepare_data(*options)
    assert not list(recipe.data_directory.glob("fold*"))
