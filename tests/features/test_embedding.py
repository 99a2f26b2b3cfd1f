import sys
from types import SimpleNamespace

import numpy as np
import pytest

from sayso.bundle.schema import deserialize_settings, serialize_settings
from sayso.core.errors import SaysoError
from sayso.features import embedding, known_models
from sayso.features.embedding import compute_model_signature, extract_onnx_embeddings
from sayso.features.frontend import OnnxFrontEnd
from sayso.features.known_models import KNOWN_MODELS, KnownModel, resolve_embedding_model
from sayso.io.audio import resample_audio
from sayso.system.settings import load_settings
from support.onnx_models import make_projection_matrix, skip_if_onnxruntime_has_no_build, write_embedding_model


def make_modulated_noise(seconds):
    sample_count = int(16000 * seconds)
    envelope = 1.1 + np.sin(np.arange(sample_count) / 900)
    return (np.random.default_rng(0).normal(0, 0.05, sample_count) * envelope).astype(np.float32)


def compute_reference_energies(samples, bin_count=80, window="povey", scale=32768, rate=16000):
    knf = pytest.importorskip("kaldi_native_fbank")
    options = knf.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, bin_count
    options.frame_opts.window_type, options.frame_opts.samp_freq = window, rate
    extractor = knf.OnlineFbank(options)
    extractor.accept_waveform(rate, (samples * scale).tolist())
    return np.array([extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)])


def compute_reference_embedding(energies):
    return np.abs((energies - energies.mean(axis=0)) @ make_projection_matrix(energies.shape[1])).mean(axis=0)


@pytest.mark.parametrize(("shape", "bin_count"), [((1, "T", 80), 80), (("B", "T", 40), 40), (("B", "T", "F"), 80)])
def test_model_input_is_mean_normalized_kaldi_filterbank(tmp_path, shape, bin_count):
    recordings = [make_modulated_noise(1), make_modulated_noise(0.4)]
    expected = [compute_reference_embedding(compute_reference_energies(samples, bin_count)) for samples in recordings]
    np.testing.assert_allclose(
        extract_onnx_embeddings(write_embedding_model(tmp_path / "m.onnx", shape), recordings), expected, 1e-3
    )


@pytest.mark.parametrize(
    ("metadata", "reference_options"),
    [
        ({}, {}),
        ({"framework": "wespeaker", "normalize_samples": "0"}, {"window": "hamming"}),
        ({"framework": "3d-speaker", "normalize_samples": "1"}, {"scale": 1}),
        ({"framework": "3d-speaker", "sample_rate": "8000"}, {"scale": 1, "rate": 8000}),
    ],
)
def test_model_metadata_selects_front_end(tmp_path, metadata, reference_options):
    # The signal decays to the energy floor.
    decaying_noise = make_modulated_noise(1) * np.geomspace(1, 1e-4, 16000, dtype=np.float32)
    expected = compute_reference_embedding(
        compute_reference_energies(
            resample_audio(decaying_noise, 16000, reference_options.get("rate", 16000)), **reference_options
        )
    )
    model = write_embedding_model(tmp_path / "m.onnx", metadata=metadata)
    np.testing.assert_allclose(OnnxFrontEnd(model).extract_embeddings([decaying_noise], 16000)[0], expected, 1e-3)


def test_family_detection_uses_signature_or_logs_warning(tmp_path, monkeypatch, caplog):
    model = write_embedding_model(tmp_path / "m.onnx")
    assert OnnxFrontEnd(model).resolve_defaults().family == "kaldi" and "has no front-end metadata" in caplog.text
    monkeypatch.setitem(
        KNOWN_MODELS, "tiny", KnownModel("", "", "wespeaker", tuple(compute_model_signature(model)[:12]))
    )
    assert OnnxFrontEnd(model).resolve_defaults().family == "wespeaker"


def test_unsupported_framework_is_rejected_unless_family_is_set(tmp_path):
    model = write_embedding_model(tmp_path / "m.onnx", metadata={"framework": "nemo"})
    with pytest.raises(SaysoError, match="unsupported framework 'nemo'"):
        load_settings("text_independent", [], model)
    settings = load_settings("text_independent", ["features.embedding.family=wespeaker"], model)
    assert settings.features["embedding"].family == "wespeaker"


def test_stored_front_end_overrides_model_metadata(tmp_path):
    model = write_embedding_model(tmp_path / "m.onnx", metadata={"framework": "wespeaker", "sample_rate": "8000"})
    stored = serialize_settings(load_settings("text_independent", [], model))
    assert deserialize_settings(stored).features["embedding"] == OnnxFrontEnd(model, "wespeaker", 8000)
    stored["features"]["embedding"] = {"kind": "onnx", "model": model}  # bundle format of 0.2.0
    assert deserialize_settings(stored).features["embedding"] == OnnxFrontEnd(model, "kaldi", 16000)
    settings_yaml = (
        f"features: {{embedding: {{kind: onnx, filters: 23, model: {model}}}}}\nscorers: {{embedding: {{}}}}"
    )
    (tmp_path / "settings.yaml").write_text(settings_yaml)  # experiment format of 0.2.0
    assert load_settings(str(tmp_path / "settings.yaml")).features["embedding"] == OnnxFrontEnd(model, "kaldi", 16000)


def test_resolve_embedding_model_downloads_only_hub_names(tmp_path, monkeypatch):
    skip_if_onnxruntime_has_no_build()
    hub, downloads = pytest.importorskip("huggingface_hub"), []
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(hub, "hf_hub_download", lambda *arguments: downloads.append(arguments) or "fetched.onnx")
    for invalid_name in ("models/old/campplus.onnx", "models/campplus", "camplus", "hf://owner"):
        with pytest.raises(SaysoError, match="no such embedding model"):
            resolve_embedding_model(invalid_name)
    assert not downloads
    assert resolve_embedding_model("resnet34") == {"model": "fetched.onnx", "family": "wespeaker"}
    assert resolve_embedding_model("hf://owner/repo/onnx/model.onnx") == {"model": "fetched.onnx"}
    assert downloads == [KNOWN_MODELS["resnet34"][:2], ("owner/repo", "onnx/model.onnx")]
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_: open(tmp_path / "no connection"))  # noqa: SIM115
    with pytest.raises(SaysoError, match=r"the download failed.*no connection.*specify its path"):
        resolve_embedding_model("campplus")


@pytest.mark.parametrize("has_fixed_length", [False, True])
def test_long_recording_embedding_is_mean_of_chunk_embeddings(tmp_path, monkeypatch, has_fixed_length):
    monkeypatch.setattr(embedding, "MAX_CHUNK_FRAMES", 1000 if has_fixed_length else 66)
    model = write_embedding_model(tmp_path / "m.onnx", (1, 66 if has_fixed_length else "T", 80))
    chunks = np.split(compute_reference_energies(make_modulated_noise(2)), 3)
    np.testing.assert_allclose(
        extract_onnx_embeddings(model, [make_modulated_noise(2)])[0],
        np.mean([compute_reference_embedding(chunk) for chunk in chunks], axis=0),
        1e-3,
    )


def test_very_short_recordings_have_finite_embeddings(tmp_path):
    embeddings = extract_onnx_embeddings(
        write_embedding_model(tmp_path / "m.onnx"), [make_modulated_noise(0.001), make_modulated_noise(0.05)]
    )
    assert embeddings.shape == (2, 16) and np.isfinite(embeddings).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": ("batch", "samples")}, "unsupported model inputs 'feats'"),
        ({"shape": ("batch", 80, "frames")}, "unsupported model inputs 'feats'"),
        ({"shape": (4, "frames", 80)}, "inference failed on 98 frames"),
        ({"pooled": False}, r"has shape \(1, 98, 16\)"),
    ],
)
def test_unsupported_model_interface_raises_error(tmp_path, options, message):
    with pytest.raises(SaysoError, match=message):
        extract_onnx_embeddings(write_embedding_model(tmp_path / "m.onnx", **options), [make_modulated_noise(1)])


def test_missing_or_invalid_model_file_raises_error(tmp_path):
    skip_if_onnxruntime_has_no_build()
    path = tmp_path / "weights.pt"
    with pytest.raises(SaysoError, match="no such embedding model"):
        extract_onnx_embeddings(str(path), [make_modulated_noise(1)])
    path.write_bytes(b"PK\x03\x04 not a graph")
    with pytest.raises(SaysoError, match="Specify a valid ONNX model"):
        extract_onnx_embeddings(str(path), [make_modulated_noise(1)])


@pytest.mark.parametrize(
    ("version", "message"), [((3, 14), "pip install onnxruntime"), ((3, 15), "for Python 3.15. Use Python 3.14")]
)
def test_missing_onnxruntime_message_depends_on_python_version(tmp_path, monkeypatch, version, message):
    (path := tmp_path / "model.onnx").touch()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setattr(known_models, "sys", SimpleNamespace(version_info=version))
    with pytest.raises(SaysoError, match=message):
        extract_onnx_embeddings(str(path), [make_modulated_noise(1)])
    with pytest.raises(SaysoError, match=message):
        resolve_embedding_model("campplus")
