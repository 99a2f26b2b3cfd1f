"""Each scorer's columns compared with a reference implementation, using non-default settings."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import yaml
from scipy.special import logsumexp, softmax

from sayso.core.arrays import TrialIndices
from sayso.io.audio import read_audio
from sayso.io.tables import read_table
from support.columns import RawScoreTable
from support.models import compute_weighted_log_densities
from support.runs import RecipeRun

CLASS_SETTINGS = {"alpha": 0.9, "prior_frames": 3, "with_sum": True, "with_counts": True, "tau": 2, "augment": False}
SYSTEM_CONFIG = {
    "features": {"mfcc": {"cepstra": 6}},
    "hmm": {"gaussians": 80, "rounds": 4, "updates": 1},
    "augment": {"enroll_copies": 1},
    "scorers": {
        "gmm_hmm": {"tau": 3, "augment": False},
        "with_copies": {"type": "gmm_hmm", "tau": 3},
        "gmm_ubm": {"gaussians": 6, "tau": 3, "top": 2, "variance_floor": 0.9, "augment": False},
        "gmm_classes": {"gaussians": 6, "by_gender": True, **CLASS_SETTINGS},
        "hmm_classes": {"classes": "gaussians", **CLASS_SETTINGS},
        "supervector": {"tau": 5, "agreement": True, "augment": False, "backend": {"nuisance": 0}},
        "normalized": {"type": "gmm_hmm", "tau": 3, "augment": False, "norm": {"method": "z", "keep_raw": True}},
        "quality": {},
    },
}
assert_close = partial(np.testing.assert_allclose, rtol=1e-3, atol=2e-3)


@pytest.fixture(scope="module")
def score_table(tiny_corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("definitions")
    (directory / "all.yaml").write_text(yaml.safe_dump(SYSTEM_CONFIG))
    run = RecipeRun(tiny_corpus, directory, str(directory / "all.yaml"))
    run.run_in_process("--stop-stage", 2, "--sets", "eval")
    return RawScoreTable(run)


class Trial:
    """The enrollment batch, test batch and raw scores of one trial."""

    def __init__(self, score_table, row):
        dataset, trials = score_table.dataset, score_table.dataset.trials
        model_id, self.system = trials.models[trials.model[row]], score_table.system
        self.phrase = self.system.resolve_text(dataset.get_phrase(model_id))
        self.enrollment_batch = self._extract_batch(dataset.get_enrollment_paths(model_id), copy_count=1)
        self.test_batch = self._extract_batch([dataset.get_test_path(trials.tests[trials.test[row]])])
        self.scores = {score_spec.name: score_table[score_spec.name][row] for score_spec in self.system.score_specs}

    def get_scores(self, scorer_name):
        return [score for name, score in self.scores.items() if name.startswith(f"{scorer_name}.")]

    def _extract_batch(self, paths, copy_count=0):
        return self.system.extract_batch([read_audio(path).samples for path in paths], self.phrase, copy_count)


@pytest.fixture(scope="module", params=[0, 0.45, 0.99], ids=["first", "middle", "last"])
def trial(score_table, request):
    return Trial(score_table, int(request.param * len(score_table.dataset.trials)))


def list_labeled_frames(batch, aligned, speech_only=False):
    """Return (frame, mixture index) pairs. The index is the pdf if `aligned`, and otherwise 0."""
    rows = zip(batch.get_features("mfcc").data, batch.alignment.pdf_ids, batch.alignment.is_speech)
    return [(frame, pdf if aligned else 0) for frame, pdf, is_speech in rows if is_speech or not speech_only]


def accumulate_stats(ubm, frames):
    counts, sums = np.zeros((len(ubm.weights), 1)), np.zeros(ubm.means.shape)
    for frame, mixture in frames:
        posteriors = softmax(compute_weighted_log_densities(ubm, frame, mixture))[:, None]
        counts[ubm.get_gaussian_slice(mixture)] += posteriors
        sums[ubm.get_gaussian_slice(mixture)] += posteriors * frame
    return counts, sums


def adapt_gmm(ubm, frames, tau):
    counts, sums = accumulate_stats(ubm, frames)
    return replace(ubm, means=(sums + tau * ubm.means) / (counts + tau))


def compute_log_densities(speaker_gmm, ubm, frames):
    """Return each frame's mixture index and its weighted log densities under `speaker_gmm` and `ubm`."""
    return [
        (pdf, *(compute_weighted_log_densities(model, frame, pdf) for model in (speaker_gmm, ubm)))
        for frame, pdf in frames
    ]


@pytest.mark.parametrize("name", ["gmm_hmm", "with_copies"])
def test_gmm_hmm_score_equals_llr_after_map_adaptation(trial, name):
    ubm, versions = trial.system.scorers[name].ubm, [trial.enrollment_batch]
    if name == "with_copies":
        versions += trial.enrollment_batch.augmented_batches
    speaker_gmm = adapt_gmm(
        ubm, [labeled_frame for batch in versions for labeled_frame in list_labeled_frames(batch, aligned=True)], tau=3
    )
    log_densities = compute_log_densities(
        speaker_gmm, ubm, list_labeled_frames(trial.test_batch, aligned=True, speech_only=True)
    )
    assert_close(
        trial.get_scores(name),
        [
            np.mean(
                [
                    logsumexp(speaker_densities) - logsumexp(ubm_densities)
                    for _, speaker_densities, ubm_densities in log_densities
                ]
            )
        ],
    )


def test_gmm_ubm_score_equals_llr_on_top_gaussians(trial):
    ubm, llrs = trial.system.scorers["gmm_ubm"].ubm, []
    speaker_gmm = adapt_gmm(ubm, list_labeled_frames(trial.enrollment_batch, aligned=False), tau=3)
    for _, speaker_densities, ubm_densities in compute_log_densities(
        speaker_gmm, ubm, list_labeled_frames(trial.test_batch, aligned=False)
    ):
        top_indices = ubm_densities.argsort()[-2:]
        llrs.append(logsumexp(speaker_densities[top_indices]) - logsumexp(ubm_densities[top_indices]))
    assert_close(trial.get_scores("gmm_ubm"), [np.mean(llrs)])


def test_variance_floor_scales_with_global_variance(score_table, tiny_corpus):
    recordings = [read_audio(path).samples for path in read_table(tiny_corpus / "train/wav.scp").values()]
    variance = score_table.system.extract_batch(recordings).get_features("mfcc").data.var(axis=0)
    assert_close((score_table.system.scorers["gmm_ubm"].ubm.variances / variance).min(), 0.9)


@pytest.mark.parametrize("name", ["gmm_classes", "hmm_classes"])
def test_class_scorer_outputs_class_scores_sum_and_occupancy(trial, name):
    ubm, aligned = trial.system.scorers[name].ubm, name == "hmm_classes"
    speaker_gmm = adapt_gmm(ubm, list_labeled_frames(trial.enrollment_batch, aligned), tau=2)
    frame_counts, sums = np.zeros((2, len(ubm.weights)))
    for pdf, speaker_densities, ubm_densities in compute_log_densities(
        speaker_gmm, ubm, list_labeled_frames(trial.test_batch, aligned)
    ):
        best_index = np.argmax(0.9 * speaker_densities + 0.1 * ubm_densities)
        frame_counts[ubm.start_offsets[pdf] + best_index] += 1
        sums[ubm.start_offsets[pdf] + best_index] += speaker_densities[best_index] - ubm_densities[best_index]
    expected = np.r_[sums / (frame_counts + 3), np.sum(sums / (frame_counts + 3)), frame_counts / (frame_counts + 3)]
    assert_close(trial.get_scores(name)[: len(expected)], expected)


def test_gender_column_selects_most_likely_ubm_half(trial, score_table):
    ubm = trial.system.scorers["gmm_classes"].ubm
    log_densities = np.array(
        [compute_weighted_log_densities(ubm, frame) for frame in trial.enrollment_batch.get_features("mfcc").data]
    )
    assert trial.scores["gmm_classes.gender"] == logsumexp(log_densities.reshape(-1, 2, 3), axis=2).sum(axis=0).argmax()
    assert set(score_table["gmm_classes.gender"]) == {0, 1}


def test_supervector_score_equals_cosine_to_mean_centered_enrollment(trial):
    scorer = trial.system.scorers["supervector"]
    ubm = scorer.encoder.background.ubm

    def compute_supervector(batch, row):
        frames = list_labeled_frames(
            batch.select_with_phrase(np.array([row]), trial.phrase), aligned=True, speech_only=True
        )
        counts, sums = accumulate_stats(ubm, frames)
        offsets = (sums - counts * ubm.means) / np.sqrt(ubm.variances * (counts + 5))
        centered = offsets.ravel() - scorer.backend.phrase_means[trial.phrase]
        return centered / np.linalg.norm(centered)

    first = compute_supervector(trial.enrollment_batch, 0)
    second = compute_supervector(trial.enrollment_batch, 1)
    test = compute_supervector(trial.test_batch, 0)
    assert_close(
        trial.get_scores("supervector"), [(first + second) @ test / np.linalg.norm(first + second), first @ second]
    )


def test_quality_model_length_sums_enrollment_lengths(trial):
    log_lengths = trial.system.scorers["quality"].observe(trial.enrollment_batch).data[:, 0]
    assert_close(trial.scores["quality.model_length"], np.log(np.exp(log_lengths).sum()))


def test_cohort_outputs_raw_score_with_keep_raw(score_table):
    assert_close(score_table["normalized.score_raw"], score_table["gmm_hmm.score"])
    assert not np.allclose(score_table["normalized.score"], score_table["gmm_hmm.score"], atol=0.1)


def test_cohort_uses_mean_stats_for_unknown_phrase(score_table):
    cohort, phrase_stats = score_table.system.cohorts["normalized"], []
    for phrase, models in cohort.models_by_phrase.items():
        stacked, trials = cohort.scorer.stack(list(models), phrase), TrialIndices.from_counts(len(models), len(models))
        score_matrix = cohort.scorer.score(stacked, cohort.tests_by_phrase[phrase], trials, phrase).reshape(
            len(models), -1
        )
        impostor_scores = [np.delete(row, model_index) for model_index, row in enumerate(score_matrix)]
        phrase_stats.append([np.mean(impostor_scores), np.std(impostor_scores, axis=1).mean()])
    assert_close(cohort.compute_model_stats([models[0]], "unknown phrase")[0, 0], np.mean(phrase_stats, axis=0))
