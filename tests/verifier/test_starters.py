"""Tests of the built-in starters and `sayso calibrate`, on out-of-domain synthetic speech."""

import json
import shutil
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

from sayso import Bundle, SaysoError, Verifier, calibrate, pretrained
from sayso.bundle import starters
from sayso.core.arrays import TrialIndices
from sayso.decision.enrollment import validate_enrollment
from sayso.evaluation.metrics import compute_eer
from sayso.features.embedding import compute_model_signature
from sayso.features.known_models import KNOWN_MODELS
from sayso.fusion.added_column import ExtendedFusion
from sayso.fusion.labels import IC, TC, TW, TrialLabels
from sayso.io.audio import read_audio, write_wav
from sayso.recipe import calibration
from sayso.system.trained import Claims
from support.deployment import run_cli
from support.miniature import REPOSITORY_ROOT, write_synthetic_utterance
from support.onnx_models import write_embedding_model
from support.runs import RecipeRun

SPEAKERS, PHRASES = ["ana", "bo", "cy", "dee", "eli"], ["open sesame", "أهلا وسهلا"]
# All speakers are male. The synthesizer's default scales differ by 2.5%, too little to separate them.
VOCAL_TRACT_SCALES = [1.12, 1.06, 1, 0.94, 0.88]


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    """Return the passphrase starter. It is shared, so tests must not modify it."""
    return pretrained(tmp_path_factory.mktemp("starter") / "bundle")


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings")
    for speaker, scale in zip(SPEAKERS, VOCAL_TRACT_SCALES):
        for phrase in PHRASES:
            for repetition in range(4):
                write_synthetic_utterance(
                    directory / speaker / phrase / f"{repetition}.wav",
                    speaker,
                    phrase,
                    16000,
                    1,
                    vocal_tract_scale=scale,
                )
    return directory


def list_recordings(recordings, speaker, phrase=PHRASES[0]):
    return sorted((recordings / speaker / phrase).iterdir())


def test_starters_are_under_8_megabytes_and_contain_no_absolute_path():
    files = [path for path in starters.STARTERS_DIRECTORY.rglob("*") if path.is_file()]
    assert 1e6 < sum(path.stat().st_size for path in files) <= 8e6
    assert not [path for path in files if path.suffix == ".json" and b'"/' in path.read_bytes()]


def test_starter_commands_verify_speaker_and_phrase(recordings, tmp_path):
    run_cli("pretrained", tmp_path / "bundle")
    flags = ("--bundle", tmp_path / "bundle", "--store", tmp_path / "store", "--user", "ana")
    *enrollment_paths, test_path = list_recordings(recordings, "ana")
    run_cli("enroll", *flags, *enrollment_paths)
    run_cli("verify", *flags, test_path)
    wrong_phrase_path = list_recordings(recordings, "ana", PHRASES[1])[0]
    assert (
        json.loads(run_cli("verify", *flags, "--json", wrong_phrase_path, expected_status=1).stdout)["reason"]
        == "phrase"
    )
    impostor_path = list_recordings(recordings, "cy")[0]
    assert json.loads(run_cli("verify", *flags, "--json", impostor_path, expected_status=1).stdout)["reason"] == "voice"
    assert (
        "contains another bundle"
        in run_cli("pretrained", tmp_path / "bundle", "--free-speech", expected_status=2).stderr
    )


def test_free_speech_starter_verifies_speaker_on_other_text(recordings, tmp_path):
    verifier = Verifier(pretrained(tmp_path / "bundle", free_speech=True), tmp_path / "store")
    verifier.enroll("ana", list_recordings(recordings, "ana"))
    target_verdict, *impostor_verdicts = (
        verifier.verify("ana", list_recordings(recordings, speaker, PHRASES[1])[0]) for speaker in SPEAKERS
    )
    assert (
        not verifier.bundle.text_dependent
        and target_verdict.score > max(verdict.score for verdict in impostor_verdicts)
        and not any(impostor_verdicts)
    )


def test_starter_rejects_long_passphrase_with_deleted_word(starter, recordings, tmp_path):
    def concatenate_phrases(repetition, *phrase_indices):
        return np.concatenate(
            [
                read_audio(list_recordings(recordings, "cy", PHRASES[phrase_index])[repetition]).samples
                for phrase_index in phrase_indices
            ]
        )

    verifier = Verifier(starter, tmp_path)
    verifier.enroll(
        "cy", [concatenate_phrases(repetition, 0, 1, 0, 0) for repetition in range(3)], "any text at all", rate=16000
    )
    assert verifier.verify("cy", concatenate_phrases(3, 0, 1, 0, 0), rate=16000)
    assert verifier.verify("cy", concatenate_phrases(3, 0, 0, 0), rate=16000).reason == "phrase"

    tracemalloc.start()
    verdict = verifier.verify("cy", np.tile(concatenate_phrases(3, 0, 1), 25), rate=16000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not verdict and "too long" in verdict.detail and peak_bytes < 100e6


def test_recipe_with_bundle_matches_verifier_scores_without_training_data(starter, tiny_copy, speakers, tmp_path):
    shutil.rmtree(tiny_copy / "train")
    (tiny_copy / "eval_enroll" / "text").unlink()
    assert "sayso pretrained" in RecipeRun(tiny_copy, tmp_path / "exp").run_in_process(expected_status=1)

    class BundleRecipeRun(RecipeRun):
        def build_arguments(self, *flags):
            arguments = ("--data", self.data_directory, "--exp", self.experiment_root, "--nj", 1, "--sets", "eval")
            return [str(argument) for argument in (*arguments, *flags)]

    run = BundleRecipeRun(tiny_copy, tmp_path / "exp", "bundle")
    assert "EER" in run.run_in_process("--bundle", starter.folder) and (run.output_directory / "report.html").exists()
    assert "cannot modify --bundle" in run.run_in_process(
        "--bundle", starter.folder, "--opt", "hmm=null", expected_status=1
    )
    scores, is_target = run.read_scores(), speakers.trials.target
    assert compute_eer(*(np.array(list(scores.values()))[rows] for rows in (is_target, ~is_target))) < 0.15
    verifier = speakers.enroll_users(Verifier(starter, tmp_path / "store"), speakers.users[:1])
    for model, test in [trial for trial in scores if trial[0] == speakers.users[0]][:5]:
        assert verifier.verify(model, speakers.get_test_path(test)).score == pytest.approx(
            scores[model, test], abs=0.01
        )


def test_recipe_reuses_only_matching_scorers_of_bundle(starter, tiny_corpus, tmp_path):
    run = RecipeRun(tiny_corpus, tmp_path, str(REPOSITORY_ROOT / "egs/starter/conf/default.yaml"))
    run.run_in_process("--bundle", starter.folder, "--stop-stage", 2, "--opt", "scorers.supervector.gaussians=4")
    is_reused = {
        path.stem: path.read_bytes() == (run.output_directory / "scorers" / path.name).read_bytes()
        for path in starter.folder.glob("scorers/*")
    }
    assert is_reused == {"neural": True, "dtw": True, "channel": True, "supervector": False}
    assert "can reuse no scorer" in RecipeRun(tiny_corpus, tmp_path).run_in_process(
        "--bundle", starter.folder, expected_status=1
    )


def test_calibrate_preserves_enrollments_and_matches_verifier_decisions(recordings, tmp_path):
    original_verifier = Verifier(pretrained(tmp_path / "bundle"), tmp_path / "store")
    *enrollment_paths, test_path = list_recordings(recordings, "ana")
    original_verifier.enroll("ana", enrollment_paths)
    stdout = run_cli("calibrate", "--bundle", tmp_path / "bundle", recordings).stdout
    assert all(
        expected_text in stdout
        for expected_text in ("5 speakers", "impostors accepted", "wrong phrases accepted", "% to ")
    )
    calibrated_verifier = Verifier(tmp_path / "bundle", tmp_path / "store")
    original_verdict, calibrated_verdict = (
        original_verifier.verify("ana", test_path),
        calibrated_verifier.verify("ana", test_path),
    )
    assert (
        original_verdict.score == calibrated_verdict.score
        and original_verdict.threshold != calibrated_verdict.threshold
    )

    policy, samples = calibrated_verifier.bundle.policy, read_audio(test_path).samples
    enrollment = validate_enrollment(
        policy, [policy.check_audio_quality(read_audio(path).samples) for path in enrollment_paths], ""
    )
    (max_threshold,) = policy.compute_max_thresholds(
        [enrollment], [policy.check_audio_quality(samples)], TrialIndices.from_counts(1, 1), Claims.from_texts([""])
    )
    assert [
        calibrated_verifier.verify("ana", test_path, threshold=max_threshold + offset).accepted
        for offset in (-0.01, 0.01)
    ] == [True, False]


def test_calibration_on_segments_equals_calibration_on_their_files(recordings, tmp_path):
    file_rows, segment_rows = ["path,speaker,text"], ["path,speaker,text,start_sample,end_sample"]
    for speaker in SPEAKERS:
        paths = sorted(list_recordings(recordings, speaker))
        recordings_audio = [read_audio(path) for path in paths]
        write_wav(
            tmp_path / f"{speaker}.wav",
            np.concatenate([audio.samples for audio in recordings_audio]),
            recordings_audio[0].sample_rate,
        )
        boundaries = np.cumsum([0, *(len(audio.samples) for audio in recordings_audio)])
        file_rows += [f"{path},{speaker},open" for path in paths]
        segment_rows += [f"{speaker}.wav,{speaker},open,{start},{end}" for start, end in pairwise(boundaries)]
    results = []
    for name, rows in (("files", file_rows), ("segments", segment_rows)):
        (tmp_path / f"{name}.csv").write_text("\n".join(rows))
        results.append(calibrate(pretrained(tmp_path / name), tmp_path / f"{name}.csv"))
    assert str(results[0]) == str(results[1])


def test_calibrate_rejects_insufficient_data_without_modifying_bundle(starter, recordings, tmp_path):
    four_speaker_directory = shutil.copytree(recordings, tmp_path / "few", ignore=shutil.ignore_patterns("eli"))
    rows = [
        f"{path},{speaker},{speaker}'s own" for speaker in SPEAKERS for path in list_recordings(recordings, speaker)
    ]
    (tmp_path / "unique_phrases.csv").write_text("\n".join(["path,speaker,text", *rows]))
    for source, message in (
        (four_speaker_directory, "only 4 of 4"),
        (tmp_path / "unique_phrases.csv", "no impostor"),
        (tmp_path / "x", "no such"),
    ):
        with pytest.raises(SaysoError, match=message):
            calibrate(starter, source)
    assert Bundle.open(starter.folder).components.keys() == starter.components.keys()


@pytest.mark.parametrize(
    ("original_threshold", "speaker_count", "has_wrong_phrases", "expected_threshold"),
    [(-3, 5, True, 0), (11, 5, True, 9), (11, 10, True, 5.5), (11, 10, False, 11)],
)
def test_fit_thresholds_increases_fully_and_decreases_in_proportion_to_evidence(
    original_threshold, speaker_count, has_wrong_phrases, expected_threshold
):
    model_speakers, test_speakers = np.indices((speaker_count, speaker_count)).reshape(2, -1)
    trial_types = np.where(model_speakers == test_speakers, TC, IC)
    if has_wrong_phrases:
        trial_types, model_speakers, test_speakers = (
            np.append(trial_types, TW),
            np.append(model_speakers, 0),
            np.append(test_speakers, 0),
        )
    thresholds = calibration._fit_thresholds(
        np.where(trial_types == TC, 20.0, 0.0),
        TrialLabels(trial_types, model_speakers, test_speakers),
        original_threshold,
        True,
    )
    assert thresholds.get_threshold() == pytest.approx(expected_threshold, abs=1e-3)


def test_unknown_embedding_model_requires_calibration(recordings, tmp_path):
    model = write_embedding_model(tmp_path / "m.onnx")
    output = run_cli("pretrained", tmp_path / "bundle", "--embedding-model", model, "--embedding-family", "wespeaker")
    assert "sayso calibrate" in output.stderr
    verifier, (*enrollment_paths, test_path) = (
        Verifier(tmp_path / "bundle", tmp_path / "store"),
        list_recordings(recordings, "cy"),
    )
    assert verifier.bundle.system.settings.features["embedding"].family == "wespeaker"
    verifier.enroll("cy", enrollment_paths)
    with pytest.raises(SaysoError, match="sayso calibrate"):
        verifier.verify("cy", test_path, threshold=0)
    verifier = Verifier(calibrate(tmp_path / "bundle", recordings).bundle, tmp_path / "store")
    impostor_verdicts = [
        verifier.verify("cy", list_recordings(recordings, speaker)[3]) for speaker in SPEAKERS if speaker != "cy"
    ]
    assert verifier.verify("cy", test_path) and not any(impostor_verdicts)


@pytest.mark.parametrize("free_speech", [False, True])
def test_known_embedding_model_uses_builtin_calibration(free_speech, tmp_path, monkeypatch):
    model = write_embedding_model(tmp_path / "m.onnx")
    monkeypatch.setitem(
        KNOWN_MODELS,
        "campplus",
        KNOWN_MODELS["campplus"]._replace(signature=compute_model_signature(model)[:12].tolist()),
    )
    bundle = pretrained(tmp_path / "bundle", free_speech=free_speech, embedding_model=model)
    assert bundle.calibrated and bundle.thresholds and len(bundle.system.scorers["embedding"].backend.mean) == 192
    other_bundle = pretrained(
        tmp_path / "other", free_speech=free_speech, embedding_model=model, embedding_family="kaldi"
    )
    assert other_bundle.thresholds is None


def test_added_score_column_contributes_only_if_discriminative(starter):
    rng, base_fusion = np.random.default_rng(0), starter.policy.fusion
    trial_types, parameters = np.repeat([TC, IC], [100, 900]), base_fusion.parameters_by_group[-1]
    # The base scores carry no speaker information.
    base_scores = parameters["centre"] + 0.1 * parameters["scale"] * rng.standard_normal((1000, len(base_fusion.roles)))
    for separation, min_eer, max_eer in ((4, 0, 0.06), (0, 0.35, 0.65)):
        raw_scores = np.column_stack([base_scores, rng.normal(separation * (trial_types == TC))])
        extended_fusion = ExtendedFusion.from_base_fusion(
            base_fusion, raw_scores, TrialLabels(trial_types, trial_types, trial_types)
        )
        llr_terms = ExtendedFusion.from_arrays(
            [*base_fusion.roles, "voice"], extended_fusion.to_arrays()
        ).compute_llr_terms(raw_scores)
        assert min_eer <= compute_eer(llr_terms["voice"][:100], llr_terms["voice"][100:]) <= max_eer
        np.testing.assert_array_equal(llr_terms["phrase"], base_fusion.compute_llr_terms(base_scores)["phrase"])
