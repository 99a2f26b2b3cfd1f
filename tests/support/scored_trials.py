"""Development trials with scores drawn from known Gaussians, so that the true likelihood ratios are known."""

import numpy as np

from sayso.fusion.labels import IC, TC, TW, TrialLabels


def sample_labels(rng, targets=2000, wrong_phrases=0, impostors=20000, speaker_count=40):
    trial_types = rng.permutation(np.repeat([TC, TW, IC], [targets, wrong_phrases, impostors])).astype(np.int8)
    model_speakers = rng.integers(speaker_count, size=len(trial_types))
    impostor_speakers = (model_speakers + rng.integers(1, speaker_count, size=len(trial_types))) % speaker_count
    return TrialLabels(trial_types, model_speakers, np.where(trial_types == IC, impostor_speakers, model_speakers))


def sample_llrs(rng, is_positive, separation):
    """Return the exact LLRs of samples from two unit-variance Gaussians whose means are `separation` apart."""
    return separation * (rng.normal(size=len(is_positive)) + np.where(is_positive, separation, -separation) / 2)


def sample_speaker_and_phrase_llrs(rng, labels, voice=3.5, phrase=4.0):
    return np.c_[sample_llrs(rng, labels.trial_types != IC, voice), sample_llrs(rng, labels.trial_types != TW, phrase)]
