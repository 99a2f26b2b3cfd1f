"""Tests that bundles with valid checksums and invalid content are rejected."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from sayso import Bundle, SaysoError, Verifier
from sayso.bundle.manifest import Manifest
from sayso.bundle.validation import validate_fusion, validate_mismatch_detector, validate_thresholds
from sayso.fusion.labels import IC, TC, TW, TrialLabels
from sayso.fusion.model import FUSER_FIT_FUNCTIONS, Fusion, FusionSettings
from sayso.io.kaldi.archive import read_arrays, write_arrays
from sayso.io.kaldi.model import read_model, write_model

FIXTURES_DIRECTORY = Path(__file__).parent / "format_2"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(FIXTURES_DIRECTORY / "text_dependent" / "bundle", tmp_path / "bundle")


def assert_open_fails(directory, message, settings=None):
    """Refresh the checksums, and expect `Bundle.open` to raise an error that matches `message`."""
    manifest = Manifest.read_file(directory)
    Manifest.from_files(directory, settings or manifest.settings, manifest.identity).write_file(directory)
    with pytest.raises(SaysoError, match=message):
        Bundle.open(directory)


def generate_malformed_arrays(arrays, optional_names=()):
    for name, array in arrays.items():
        if name not in optional_names:
            yield {key: value for key, value in arrays.items() if key != name}
        yield arrays | {name: array[:0]}
        yield arrays | {name: array[None] if array.ndim == 1 else array[0]}
        if array.shape[-1] > 1 and not name.endswith(("lowest_rates", "steady")):
            yield arrays | {name: array[..., :1]}  # NumPy would broadcast this one
    yield arrays | {"unexpected": np.zeros(1)}
    yield {}


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_open_rejects_non_finite_value_in_any_archive(directory, value):
    archives = {path: arrays for path in sorted(directory.rglob("*.ark")) if (arrays := read_arrays(path))}
    assert len(archives) >= 7
    for path, arrays in archives.items():
        name = next(name for name, array in reversed(arrays.items()) if array.dtype.kind == "f" and array.size)
        damaged = arrays[name].copy()
        damaged.flat[-1] = value
        write_arrays(path, arrays | {name: damaged})
        assert_open_fails(directory, f"{path.name}: array '{name}' holds NaN or infinity")
        write_arrays(path, arrays)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_open_rejects_non_finite_value_in_hmm_or_settings(directory, value):
    original = (directory / "final.mdl").read_bytes()
    for get_array in (lambda model: model.log_probs, lambda model: model.gmms[0].means):
        model = read_model(directory / "final.mdl")
        model = model._replace(log_probs=model.log_probs.copy())
        get_array(model).flat[-1] = value
        write_model(directory / "final.mdl", model)
        assert_open_fails(directory, r"final\.mdl")
        (directory / "final.mdl").write_bytes(original)
    settings = Manifest.read_file(directory).settings
    settings["scorers"]["gmm_hmm"]["tau"] = value
    assert_open_fails(directory, r"bundle\.json.*tau", settings)


@pytest.mark.parametrize("name", ["thresholds.ark", "fusion.ark", "guard.ark", "scorers/words.ark"])
def test_open_rejects_archive_with_missing_array(directory, name):
    write_arrays(directory / name, dict(list(read_arrays(directory / name).items())[1:]))
    assert_open_fails(directory, "the bundle is damaged.*missing")


def test_validators_reject_malformed_decision_arrays(directory):
    bundle = Bundle.open(directory)
    roles = [spec.role for spec in bundle.system.score_specs]
    for validate, arrays in (
        (validate_thresholds, bundle.components["thresholds"]),
        (validate_mismatch_detector, Bundle.open(FIXTURES_DIRECTORY / "gmm_hmm" / "bundle").components["guard"]),
        (lambda arrays: validate_fusion(arrays, roles), bundle.components["fusion"]),
    ):
        for malformed in generate_malformed_arrays(arrays, optional_names=["brevity"]):
            with pytest.raises(ValueError, match="array"):
                validate(malformed)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("fuser", FUSER_FIT_FUNCTIONS)
def test_validate_fusion_accepts_trained_and_rejects_malformed_arrays(fuser):
    rng, roles = np.random.default_rng(0), ["voice", "phrase", "quality", "group"]
    trial_types, speakers = np.tile([TC, IC, TW], 80), np.arange(240) // 10
    raw_scores = rng.normal(size=(240, 4)).astype(np.float32) + (trial_types == TC)[:, None]
    raw_scores[:, -1] = speakers % 2
    fuser_config = FusionSettings(fusers=(fuser,), quality_slopes=True).list_fuser_configs()[0]
    fusion = Fusion.fit(fuser_config, roles, raw_scores, TrialLabels(trial_types, speakers, speakers))
    assert len(fusion.parameters_by_group) == 3
    validate_fusion(fusion.to_arrays(), roles)
    for malformed in generate_malformed_arrays(fusion.to_arrays()):
        with pytest.raises(ValueError, match="array"):
            validate_fusion(malformed, roles)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_fused_score_is_rejected_at_any_threshold(monkeypatch, value):
    fixture_directory = FIXTURES_DIRECTORY.with_name("format_1")
    verifier = Verifier(fixture_directory / "text_dependent" / "bundle", fixture_directory / "text_dependent" / "store")
    assert verifier.verify("user", fixture_directory / "audio" / "TC.wav", threshold=-100)
    monkeypatch.setattr(Fusion, "fuse_scores", lambda _, raw_scores: np.full(len(raw_scores), value))
    for threshold in (-100, 0):
        assert not verifier.verify("user", fixture_directory / "audio" / "TC.wav", threshold=threshold)
