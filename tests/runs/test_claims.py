"""A trial's claimed text is independent of its model's text, and text dependence does not require an HMM."""

from dataclasses import replace

import numpy as np
import pytest

from sayso import SaysoError
from sayso.bundle.directory import Bundle
from sayso.core.arrays import TrialIndices
from sayso.io.audio import read_audio
from sayso.scorers.phrase import acoustic_outputs
from sayso.scorers.speaker.gmm_hmm import GmmHmmScorer
from sayso.scorers.speaker.gmm_ubm import GmmUbmScorer
from sayso.system.settings import load_settings
from sayso.system.trained import Claims, System
from support.runs import REPOSITORY_ROOT
from support.trees import read_text_table


def test_score_trials_uses_claim_of_each_trial(tiny_corpus, tiny_run, monkeypatch):
    system, text = System.from_directory(tiny_run.output_directory), read_text_table(tiny_corpus / "eval_enroll/text")
    utterance_by_text = {transcript: utterance for utterance, transcript in text.items()}
    paths, texts = read_text_table(tiny_corpus / "eval_enroll/wav.scp"), tuple(utterance_by_text)
    batch = system.extract_batch(
        [read_audio(paths[utterance]).samples for utterance in utterance_by_text.values()], texts
    )
    mixed_model, fixed_model = system.enroll_models(batch, [np.arange(2), np.arange(1)])
    assert (mixed_model.phrase, mixed_model.texts, fixed_model.phrase) == ("", texts, texts[0])

    def score_claims(model, tests, claims):
        trial_indices = TrialIndices(np.zeros(len(tests), int), np.array(tests))
        return system.score_trials(
            batch, lambda _: [model], trial_indices, Claims.from_texts([texts[claim] for claim in claims])
        )[:, 0]

    batch_scores = score_claims(mixed_model, [0, 0, 1, 1], [0, 1, 0, 1])
    individual_scores = [score_claims(mixed_model, [test], [claim])[0] for test in (0, 1) for claim in (0, 1)]
    np.testing.assert_allclose(batch_scores, individual_scores, atol=1e-3)
    assert batch_scores[0] > batch_scores[1] and batch_scores[3] > batch_scores[2]

    monkeypatch.setattr(GmmHmmScorer, "needs_passphrase", True)
    assert np.isfinite(score_claims(fixed_model, [1], [0]))
    with pytest.raises(SaysoError, match="own passphrase"):
        score_claims(fixed_model, [1], [1])


def test_batched_claims_match_individual_raw_scores(monkeypatch):
    monkeypatch.setattr(acoustic_outputs, "EMISSION_BLOCK_FRAMES", 30)
    fixture_directory = REPOSITORY_ROOT / "tests" / "verifier" / "format_2"
    system = Bundle.open(fixture_directory / "text_dependent" / "bundle").system
    recordings = [read_audio(path).samples for path in sorted(fixture_directory.glob("audio/*.wav"))]
    texts = ["open", "open open"]
    [model] = system.enroll_models(system.extract_batch(recordings[3:], texts), [np.arange(2)])

    def score_claims(tests, claims):
        """Return the raw scores with shape (claims, tests, columns)."""
        trial_claims = Claims.from_texts([claim for claim in claims for _ in tests])
        trial_indices = TrialIndices(
            np.zeros(len(trial_claims.text_indices), int), np.tile(np.arange(len(tests)), len(claims))
        )
        raw_scores = system.score_trials(system.extract_batch(tests), lambda _: [model], trial_indices, trial_claims)
        return raw_scores.reshape(len(claims), len(tests), -1)

    individual_scores = [[score_claims([test], [claim])[0, 0] for test in recordings] for claim in texts]
    np.testing.assert_allclose(score_claims(recordings, texts), individual_scores, atol=1e-3, equal_nan=False)


def test_system_without_hmm_supports_text_dependence(run, monkeypatch):
    assert not load_settings("gmm_ubm").is_text_dependent
    monkeypatch.setattr(GmmUbmScorer, "needs_passphrase", True)
    run = replace(run, system="gmm_ubm")
    run.run_in_process()
    assert set(read_text_table(run.output_directory / "models/eval/text").values()) == set(
        read_text_table(run.data_directory / "eval_enroll/text").values()
    )
