"""The recipe's GMM-HMM scores compared with a per-trial, per-frame implementation of the published equation."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from sayso.core.arrays import TrialIndices
from sayso.io.audio import read_audio
from sayso.io.data.directory import read_data_dir
from sayso.io.kaldi.archive import read_script
from sayso.io.tables import read_table
from sayso.models.gmm.map_adaptation import build_adapted_gmm
from sayso.system.trained import System
from support.models import compute_reference_log_likelihood
from support.runs import RecipeRun


def compute_reference_score(run, model_id, test_id, realign):
    system = System.from_directory(run.output_directory)
    phrase = read_table(run.output_directory / "models/eval/text")[model_id]
    batch = system.extract_batch(
        [read_audio(read_data_dir(run.data_directory / "eval_test").audio[test_id]).samples], phrase
    )
    hmm, frames = system.context.hmm, batch.get_features("mfcc")
    speaker_gmm = build_adapted_gmm(
        hmm.gmms, dict(read_script(run.output_directory / "models/eval/gmm_hmm.scp"))[model_id]
    )
    alignment = hmm.align_frames(frames, [phrase], beam=None if realign else 10)
    speaker_pdfs = (
        replace(hmm, gmms=speaker_gmm).align_frames(frames, [phrase]).pdf_ids if realign else alignment.pdf_ids
    )
    return np.mean(
        [
            compute_reference_log_likelihood(speaker_gmm, frames.data[frame_index], speaker_pdfs[frame_index])
            - compute_reference_log_likelihood(hmm.gmms, frames.data[frame_index], alignment.pdf_ids[frame_index])
            for frame_index in np.flatnonzero(alignment.phone_ids != hmm.phone_ids["SIL"])
        ]
    )


@pytest.mark.parametrize("realign", [False, True])
def test_gmm_hmm_scores_match_reference_equation(tiny_corpus, tmp_path, realign):
    run = RecipeRun(tiny_corpus, tmp_path)
    run.run_in_process("--stop-stage", 4, "--sets", "eval", "--opt", f"scorers.gmm_hmm.own_path={realign}")
    for (model_id, test_id), score in list(run.read_scores().items())[::9]:
        assert score == pytest.approx(compute_reference_score(run, model_id, test_id, realign), abs=1e-3)


@pytest.mark.parametrize("method", ["z", "t", "s", "as"])
def test_normalized_score_matches_raw_score_standardized_by_cohort(tiny_corpus, tiny_run, tmp_path, method):
    run = RecipeRun(tiny_corpus, shutil.copytree(tiny_run.experiment_root, tmp_path / "exp"))
    run.run_in_process(
        "--stop-stage", 4, "--sets", "eval", "--opt", f"scorers.gmm_hmm.norm={{method: {method}, top: 0.5}}"
    )
    (model_id, test_id), score = next(iter(run.read_scores().items()))
    system = System.from_directory(run.output_directory)
    phrase = read_table(run.output_directory / "models/eval/text")[model_id]
    scorer, cohort = system.scorers["gmm_hmm"], system.cohorts["gmm_hmm"]
    model = dict(read_script(run.output_directory / "models/eval/gmm_hmm.scp"))[model_id]
    test_statistics = scorer.observe(
        system.extract_batch(
            [read_audio(read_data_dir(run.data_directory / "eval_test").audio[test_id]).samples], phrase
        )
    )

    def score_trial(matrix, statistics):
        return scorer.score(scorer.stack([matrix], phrase), statistics, TrialIndices.from_counts(1, 1), phrase)[0, 0]

    def standardize_score(cohort_scores):
        cohort_scores = np.sort(cohort_scores)[-6:] if method == "as" else cohort_scores
        return (tiny_run.read_scores()[model_id, test_id] - np.mean(cohort_scores)) / np.std(cohort_scores)

    assert len(cohort.models_by_phrase[phrase]) == 12
    z_score = standardize_score(
        [score_trial(model, cohort.tests_by_phrase[phrase].take(np.array([index]))) for index in range(12)]
    )
    t_score = standardize_score([score_trial(matrix, test_statistics) for matrix in cohort.models_by_phrase[phrase]])
    assert score == pytest.approx({"z": z_score, "t": t_score}.get(method, (z_score + t_score) / 2), abs=5e-3)
