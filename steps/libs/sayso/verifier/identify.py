"""Speaker identification: verification of the nearest users, at a threshold corrected for the user count."""

from dataclasses import dataclass, replace

import numpy as np

from sayso.core.arrays import TrialIndices
from sayso.decision.policy import PreprocessedRecording, Verdict
from sayso.decision.thresholds import Thresholds
from sayso.system.trained import FLOOR_SCORE, Claims
from sayso.verifier.speaker_index import SpeakerIndex

SHORTLIST_SIZE = 12  # users who are fully scored; omitting a user can only cause a false rejection
MAX_TAIL_RATE = 0.1  # the threshold's slope is fitted on the false-accept rates below this value
NO_MATCH_MESSAGE = "none of the enrolled users"


@dataclass(frozen=True)
class Identification(Verdict):
    """A verdict that is true only on a match. A non-match reveals neither the nearest user nor that user's phrase."""

    user: str | None = None
    candidates: int = 0  # number of users searched


def identify_speaker(
    speaker_index: SpeakerIndex, recording: PreprocessedRecording, threshold: float, false_accept_rate: float | None
) -> Identification:
    """Return the best accepted user of `speaker_index` for `recording`, or a non-match.

    If `false_accept_rate` is given, `threshold` is the single-user threshold, and is raised for the user count.
    """
    policy, snapshot = speaker_index.bundle.policy, speaker_index.get_snapshot()
    candidate_count = len(snapshot.users)
    if false_accept_rate is not None and policy.thresholds is not None and candidate_count > 1:
        threshold = extrapolate_threshold(policy.thresholds, false_accept_rate / candidate_count, policy.is_calibrated)
    no_match = Identification(
        False, FLOOR_SCORE, threshold, policy.is_calibrated, "voice", NO_MATCH_MESSAGE, candidates=candidate_count
    )
    if recording.quality_error:
        return replace(no_match, reason="unusable_audio", detail=recording.quality_error)

    batch = policy.system.extract_batch([recording.samples])
    # Reload from the store, so that a replaced or removed enrollment is never accepted.
    enrollments = {
        user: enrollment
        for user in snapshot.find_nearest_users(batch, SHORTLIST_SIZE)
        if (enrollment := speaker_index.read_enrollment(user))
    }
    if not enrollments:
        return replace(no_match, detail="no user has enrolled with this bundle, or all of them are prompted")
    users, models = list(enrollments), list(enrollments.values())
    trials = TrialIndices.from_counts(len(users), 1)
    claims = Claims.from_texts([model.phrase for model in models])
    scores = policy.compute_scores(models, batch, trials, claims)
    best_indices = np.argsort(-scores, kind="stable")[: max(1, int((scores >= threshold).sum()))]
    verdicts = policy.decide_trials(
        models, [recording], trials.take(best_indices), claims.take(best_indices), threshold, batch
    )
    for index, verdict in zip(best_indices, verdicts):
        if verdict:
            return Identification(**vars(verdict), user=users[index], candidates=candidate_count)
    if verdicts[0].reason == "unusable_audio":
        no_match = replace(no_match, detail=verdicts[0].detail)
    return replace(no_match, score=verdicts[0].score, reason=verdicts[0].reason)


def extrapolate_threshold(thresholds: Thresholds, false_accept_rate: float, is_calibrated: bool) -> float:
    """Return the threshold for `false_accept_rate`, assuming exponential decay below the minimum rate measured on dev.

    This is conservative if the impostor scores have a lighter tail, such as a Gaussian one. If `is_calibrated`, the
    log-likelihood ratio threshold increases by at least 1 per factor of e, as the odds against an impostor do.
    """
    min_rate, rates = thresholds.min_false_accept_rate, thresholds.false_accept_rates
    if false_accept_rate >= min_rate:
        return thresholds.get_threshold(false_accept_rate)
    is_tail = (rates > 0) & (rates <= max(MAX_TAIL_RATE, 10 * min_rate))
    slope = 0.0
    if len(np.unique(rates[is_tail])) > 1:
        slope = np.polyfit(-np.log(rates[is_tail]), thresholds.thresholds[is_tail], 1)[0]
    return thresholds.get_threshold(false_accept_rate) + float(
        max(slope, is_calibrated) * np.log(min_rate / false_accept_rate)
    )
