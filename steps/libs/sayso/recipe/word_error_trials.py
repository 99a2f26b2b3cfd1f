"""Counts of the verifier's decisions on word errors simulated from dev, for the report."""

from sayso.core.arrays import Arrays, TrialIndices
from sayso.decision.enrollment import EnrollmentError, validate_enrollment
from sayso.decision.policy import DecisionPolicy
from sayso.recipe.channel_trials import DecisionCounter, build_error_count_rows
from sayso.recipe.data import TrialSet
from sayso.recipe.experiment import ScoringJob
from sayso.recipe.simulated_phrase_trials import SpeakerShard, make_speaker_shards
from sayso.recipe.storage.models import SystemReference
from sayso.report.decisions import DecisionErrorCounts
from sayso.system.trained import Claims
from sayso.training.word_errors import CORRECT_PHRASE, GARBLED_WORD, TRUNCATED_WORD, WORD_ERROR_GENERATORS

ROW_NAME = "near misses"  # the row that pools all whole-word error types
SIMULATION_SEED = 1 << 16  # gives simulations other than those on which the word scorer was fitted


def count_word_error_decisions(
    job: ScoringJob, dev: TrialSet, components: dict[str, Arrays]
) -> dict[str, DecisionErrorCounts]:
    """Return rows in the format of `count_decisions`; none if the system has no HMM to locate word boundaries."""
    extractor = job.make_extractor(dev.enrollment_split)
    user_count = min(job.settings.channels.user_count, len(dev.enrollment_split.data.models))
    if job.settings.hmm is None or extractor is None or not user_count:
        return {}
    tasks = [
        (SystemReference.from_experiment(job), components, shard)
        for shard in make_speaker_shards(dev.enrollment_split, extractor, user_count, SIMULATION_SEED)
    ]
    counter = sum(job.workers.map(_count_shard_decisions, tasks, "near misses"), DecisionCounter())
    return build_error_count_rows(
        counter, [ROW_NAME, *(f"{ROW_NAME}: {error_type}" for error_type in WORD_ERROR_GENERATORS)]
    )


def _count_shard_decisions(
    system_reference: SystemReference, components: dict[str, Arrays], shard: SpeakerShard
) -> DecisionCounter:
    policy = DecisionPolicy(system_reference.load_system(), components, is_diagnosis_enabled=False)
    counts = DecisionCounter()
    assert policy.thresholds is not None
    for _, simulation in shard.simulate_trials(policy.system, len(WORD_ERROR_GENERATORS)):
        enrollment_text = (
            simulation.claimed_text
            if set(simulation.enrollment_texts) == {simulation.claimed_text}
            else simulation.enrollment_texts
        )
        if not enrollment_text:
            continue
        try:
            enrollment = validate_enrollment(
                policy,
                [policy.check_audio_quality(samples) for samples in simulation.enrollment_utterances],
                enrollment_text,
            )
        except EnrollmentError:
            counts.update([(ROW_NAME, "enrolments_refused", True), (ROW_NAME, "users_rejected", True)])
            continue
        test_recordings = [policy.check_audio_quality(samples) for samples in simulation.test_utterances.values()]
        trial_indices = TrialIndices.from_counts(1, len(test_recordings))
        claims = Claims.from_texts([simulation.claimed_text] * len(test_recordings))
        verdicts = dict(
            zip(
                simulation.test_utterances,
                policy.decide_trials(
                    [enrollment], test_recordings, trial_indices, claims, policy.thresholds.get_threshold()
                ),
            )
        )
        counts.update(
            [(ROW_NAME, "enrolments_refused", False), (ROW_NAME, "users_rejected", not verdicts.pop(CORRECT_PHRASE))]
        )
        for error_type, verdict in verdicts.items():
            row_names = [f"{ROW_NAME}: {error_type}"] + [ROW_NAME] * (error_type not in (TRUNCATED_WORD, GARBLED_WORD))
            counts.update((row_name, "wrong_phrases_accepted", verdict.accepted) for row_name in row_names)
    return counts
