"""Tests that impostors are rejected despite a matched channel or a second speaker in the enrollment."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from sayso import SaysoError, Verifier, export
from sayso.augmentation.channels import apply_identity_channel, apply_telephone_channel
from sayso.core.arrays import TrialIndices
from sayso.corpus.synthetic import generate_corpus
from sayso.decision.enrollment import EnrollmentError, validate_enrollment
from sayso.decision.policy import DecisionPolicy
from sayso.io.audio import read_audio
from sayso.system.trained import Claims
from support.deployment import SpeakerDataset, run_cli
from support.runs import TINY_CORPUS_SIZE, RecipeRun

SAMPLE_RATE = 8000
PRESERVE_SPECTRUM_FLAGS = ("--opt", "features.mfcc.normalise=level", "features.mfcc.cepstra=20")


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("voices") / "data"
    generate_corpus(
        data_directory,
        replace(
            TINY_CORPUS_SIZE, train_speakers=40, dev_speakers=24, eval_speakers=24, enrollment=3, phrases=1, seconds=2
        ),
    )
    return data_directory


@pytest.fixture(scope="module")
def trained_run(corpus_directory, tmp_path_factory):
    """Return a run of a published system that retains the long-term spectrum, and so is sensitive to the channel."""
    run = RecipeRun(corpus_directory, tmp_path_factory.mktemp("exp"), "gmm_ubm_mfcc")
    run.run_in_process(
        *PRESERVE_SPECTRUM_FLAGS, "channels.random=24", "channels.users=4", "scorers.gmm_ubm.gaussians=64"
    )
    return run


@pytest.fixture(scope="module")
def calibrated_bundle(trained_run):
    return export(trained_run.output_directory, trained_run.experiment_root / "bundle")


def measure_accept_rates(policy, dataset, enrollment_channel, test_channel):
    """Return the fractions of impostor trials above the threshold, of those accepted, and of target trials accepted."""

    def preprocess_recording(path, channel):
        return policy.check_audio_quality(channel(read_audio(path).samples, SAMPLE_RATE))

    def preprocess_without_quality_check(path):
        return replace(preprocess_recording(path, enrollment_channel), quality_error=None)

    enrollments, threshold = {}, policy.thresholds.get_threshold()
    for model_index, user in enumerate(dataset.trials.models):
        with suppress(EnrollmentError):
            enrollments[model_index] = validate_enrollment(
                policy, [preprocess_without_quality_check(path) for path in dataset.get_enrollment_paths(user)], ""
            )
    test_recordings = [preprocess_recording(dataset.get_test_path(test), test_channel) for test in dataset.trials.tests]
    has_enrollment = np.isin(dataset.trials.model, list(enrollments))
    trials = TrialIndices(np.searchsorted(list(enrollments), dataset.trials.model), dataset.trials.test).take(
        has_enrollment
    )
    is_target = dataset.trials.target[has_enrollment]
    verdicts = policy.decide_trials(
        list(enrollments.values()), test_recordings, trials, Claims.from_texts([""] * len(trials)), threshold
    )
    is_above_threshold, is_accepted = np.array(
        [(verdict.score >= threshold, verdict.accepted) for verdict in verdicts]
    ).T
    return (
        is_above_threshold[~is_target].mean(),
        is_accepted[~is_target].mean(),
        is_accepted[is_target].sum() / dataset.trials.target.sum(),
    )


def add_hum(samples, sample_rate):
    return samples + (np.sin(2 * np.pi * 700 * np.arange(len(samples)) / sample_rate) * samples.std() / 3).astype(
        np.float32
    )


def apply_narrowband_filter(samples, sample_rate):
    return apply_telephone_channel(samples, 3 * sample_rate)


def pad_with_silence(samples, sample_rate):
    return np.pad(samples, 2 * sample_rate)


@pytest.mark.parametrize("channel", [add_hum, apply_narrowband_filter, pad_with_silence])
def test_policy_rejects_impostors_with_high_scores_on_matched_channel(calibrated_bundle, corpus_directory, channel):
    above_threshold_rate, false_accept_rate, _ = measure_accept_rates(
        calibrated_bundle.policy, SpeakerDataset(corpus_directory), channel, channel
    )
    assert above_threshold_rate > 0.5 and false_accept_rate <= 0.05


@pytest.mark.parametrize("channel", [apply_narrowband_filter, pad_with_silence])
def test_policy_rejects_impostors_without_fitted_mismatch_detector(calibrated_bundle, corpus_directory, channel):
    policy = DecisionPolicy(calibrated_bundle.system, {"thresholds": calibrated_bundle.components["thresholds"]})
    above_threshold_rate, false_accept_rate, _ = measure_accept_rates(
        policy, SpeakerDataset(corpus_directory), channel, channel
    )
    assert above_threshold_rate > 0.5 and false_accept_rate <= 0.05


@pytest.mark.parametrize("component_names", [("thresholds", "guard"), ("thresholds",)])
def test_mismatch_detectors_add_few_false_rejects_on_in_domain_audio(
    calibrated_bundle, trained_run, corpus_directory, component_names
):
    dataset = SpeakerDataset(corpus_directory)
    components = {name: calibrated_bundle.components[name] for name in component_names}
    policy = DecisionPolicy(calibrated_bundle.system, components)
    scores = np.array(list(trained_run.read_scores().values()))
    score_only_accept_rate = (scores[dataset.trials.target] >= policy.thresholds.get_threshold()).mean()
    assert (
        measure_accept_rates(policy, dataset, apply_identity_channel, apply_identity_channel)[2]
        >= score_only_accept_rate - 0.1
        > 0.2
    )


def test_out_of_distribution_audio_is_rejected_with_remedy(calibrated_bundle, corpus_directory, tmp_path):
    dataset, bundle = SpeakerDataset(corpus_directory), shutil.copytree(calibrated_bundle.folder, tmp_path / "bundle")
    narrow_detector = {**calibrated_bundle.components["guard"], "limits": np.ones(2, np.float32)}
    verifier = dataset.enroll_users(
        Verifier(type(calibrated_bundle).open(bundle).replace_components(guard=narrow_detector), tmp_path),
        dataset.users[:1],
    )
    mismatched_samples = add_hum(read_audio(dataset.get_test_paths(dataset.users[0], "TC")[0]).samples, SAMPLE_RATE)
    verdict = verifier.verify(dataset.users[0], mismatched_samples, rate=SAMPLE_RATE, threshold=-1000)
    assert verdict.reason == "unusable_audio" and "quieter place" in verdict.detail
    with pytest.raises(SaysoError, match=r"recording 1: too unlike .* quieter place"):
        verifier.enroll("new", [mismatched_samples], rate=SAMPLE_RATE)


def test_short_utterance_raises_threshold(calibrated_bundle, corpus_directory, tmp_path):
    dataset, components = SpeakerDataset(corpus_directory), calibrated_bundle.components
    detector_arrays = {name: array for name, array in components["guard"].items() if not name.startswith("margin/")}
    policy, user = DecisionPolicy(calibrated_bundle.system, components | {"guard": detector_arrays}), dataset.users[0]
    enrollment = validate_enrollment(
        policy,
        [policy.check_audio_quality(read_audio(path).samples) for path in dataset.get_enrollment_paths(user)[:2]],
        "",
    )
    full_samples = read_audio(dataset.get_enrollment_paths(user)[0]).samples
    test_recordings = [policy.check_audio_quality(samples) for samples in (full_samples, full_samples[4000:7000])]
    trials, claims = TrialIndices.from_counts(1, 2), Claims.from_texts(["", ""])
    long_verdict, short_verdict = policy.decide_trials([enrollment], test_recordings, trials, claims, -50)
    assert long_verdict.threshold == -50 and short_verdict.threshold > -50 + policy.thresholds.score_scale / 10
    borderline_verdict = policy.decide_trials([enrollment], test_recordings, trials, claims, short_verdict.score)[1]
    assert not borderline_verdict and "speak for longer" in borderline_verdict.detail


def test_second_enrollment_speaker_is_reported_or_rejected(calibrated_bundle, corpus_directory, tmp_path):
    dataset, verifier, reported_count, intruder_verdicts = (
        SpeakerDataset(corpus_directory),
        Verifier(calibrated_bundle, tmp_path),
        0,
        [],
    )
    for user, intruder in zip(dataset.users, np.roll(dataset.users, 2)):  # of the same gender
        try:
            verifier.enroll(user, [*dataset.get_enrollment_paths(user)[:2], dataset.get_enrollment_paths(intruder)[0]])
        except SaysoError as error:
            reported_count += f"{dataset.get_enrollment_paths(intruder)[0]}: another voice" in str(error)
        else:
            intruder_verdicts.append(verifier.verify(user, dataset.get_enrollment_paths(intruder)[0]))
    assert reported_count and any(verdict.score >= verdict.threshold for verdict in intruder_verdicts)
    assert sum(map(bool, intruder_verdicts)) <= len(dataset.users) / 8


def test_report_and_export_include_decision_results(trained_run, tmp_path):
    rows = json.loads((trained_run.output_directory / "results.json").read_text())["decisions"]
    assert len(rows) == 8 and all(
        row["impostors_accepted"][1] > 10 for name, row in rows.items() if name == "as recorded"
    )
    assert "beep and padding" in (trained_run.output_directory / "report.html").read_text()
    stderr = run_cli("export", trained_run.output_directory, tmp_path / "bundle").stderr
    assert "knows only synthetic voices" in stderr and any(
        f"worst simulated channel was '{name}'" in stderr for name in rows
    )


def test_enroll_skips_only_one_non_speech_recording_with_warning(calibrated_bundle, corpus_directory, tmp_path, caplog):
    dataset, verifier = SpeakerDataset(corpus_directory), Verifier(calibrated_bundle, tmp_path)
    first_samples, second_samples, test_samples = (
        read_audio(path).samples for path in dataset.get_enrollment_paths(dataset.users[0])
    )
    noise = np.random.default_rng(0).standard_normal(SAMPLE_RATE).astype(np.float32) * first_samples.std()
    room_noise = noise / 30
    verifier.enroll("two", [first_samples, second_samples], rate=SAMPLE_RATE)
    verifier.enroll("three", [first_samples, room_noise, second_samples], rate=SAMPLE_RATE)
    assert "recording 2: nothing is said" in caplog.text
    assert verifier.verify("three", test_samples, rate=SAMPLE_RATE) == verifier.verify(
        "two", test_samples, rate=SAMPLE_RATE
    )
    for recordings, strict, expected_message in (
        ([first_samples, room_noise, second_samples], True, "recording 2: no speech"),
        ([first_samples, noise, second_samples], False, "recording 2: no speech"),
        ([first_samples, room_noise], False, "recording 2: no speech"),
        (
            [room_noise, first_samples, second_samples, np.zeros(SAMPLE_RATE)],
            False,
            "recording 1: no speech.*\nrecording 4: silent",
        ),
    ):
        with pytest.raises(SaysoError, match=expected_message):
            verifier.enroll("new", recordings, rate=SAMPLE_RATE, strict=strict)
