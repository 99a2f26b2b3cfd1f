"""Tests that stored bundles are independent of the settings classes, and identities independent of thresholds."""

import json
import shutil
from dataclasses import field, fields, is_dataclass, make_dataclass, replace
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pytest

from sayso import Bundle, SaysoError, Store, Verifier, export
from sayso.bundle import schema
from sayso.bundle.manifest import Manifest
from sayso.bundle.store import User
from sayso.core.config import Config
from sayso.core.keyed_fields import get_fields_by_key, keyed_field
from sayso.features.frontend import FRONT_END_CLASSES
from sayso.scorers.base import ScorerSettings
from sayso.scorers.cohort import NormSettings
from sayso.scorers.registry import get_scorer_class, list_scorer_types
from sayso.scorers.speaker.gmm_hmm import GmmHmmScorer
from sayso.system.settings import SystemSettings, load_settings
from support.runs import REPOSITORY_ROOT, RecipeRun

TEST_DIRECTORY = Path(__file__).parent


@pytest.fixture(params=["format_1", "format_2"])
def fixture_directory(request, tmp_path):
    return shutil.copytree(TEST_DIRECTORY / request.param, tmp_path / "stored") / "gmm_hmm"


def assert_recorded_score(fixture_directory):
    expected = json.loads((fixture_directory / "verdicts.json").read_text())["verdicts"]["TC.wav"]["score"]
    verdict = Verifier(fixture_directory / "bundle", fixture_directory / "store").verify(
        "user", fixture_directory.parent / "audio/TC.wav"
    )
    assert verdict.score == pytest.approx(expected, abs=1e-3)


def test_bundle_opens_after_settings_fields_and_defaults_change(fixture_directory, monkeypatch):
    field_specs = [  # own_path is deleted, tau is renamed, and sharpen is added
        ("relevance", float, keyed_field("tau", 1.0)),
        ("gaussians", int | None, field(default=7)),
        ("sharpen", bool, field(default=True)),
    ]
    later_settings = make_dataclass("LaterSettings", field_specs, bases=(ScorerSettings,), frozen=True)
    for settings_field in fields(GmmHmmScorer.Settings):
        if not hasattr(later_settings, settings_field.name):
            setattr(later_settings, settings_field.name, settings_field.default)
    monkeypatch.setattr(GmmHmmScorer, "Settings", later_settings)
    monkeypatch.setitem(schema.SCHEMA_DEFAULTS["scorers.gmm_hmm"], "sharpen", False)
    settings = Bundle.open(fixture_directory / "bundle").system.settings
    scorer_settings = settings.scorers["gmm_hmm"].settings
    assert (scorer_settings.relevance, scorer_settings.gaussians, scorer_settings.sharpen) == (15, None, False)
    assert schema.serialize_settings(settings)["scorers"]["gmm_hmm"]["tau"] == 15
    assert Config().build_settings(later_settings, {"tau": 4}, ()).relevance == 4
    assert_recorded_score(fixture_directory)


def test_open_requests_upgrade_for_unknown_setting(fixture_directory):
    settings = Manifest.read_file(fixture_directory / "bundle").settings
    settings["scorers"]["gmm_hmm"]["sharpen"] = True
    Manifest.from_files(fixture_directory / "bundle", settings).write_file(fixture_directory / "bundle")
    with pytest.raises(SaysoError, match=r"bundle.json.*sharpen.*Upgrade"):
        Bundle.open(fixture_directory / "bundle")


def test_settings_classes_have_exactly_the_released_keys():
    blocks = [("system", SystemSettings), ("norm", NormSettings)]
    blocks += [(f"features.{feature_type}", cls) for feature_type, cls in FRONT_END_CLASSES.items()]
    blocks += [(f"scorers.{name}", get_scorer_class(name).Settings) for name in list_scorer_types()]
    for block, cls in blocks:
        fields_by_key = get_fields_by_key(cls)
        stored_keys = fields_by_key.keys() - {"evaluation", "channels"}
        assert stored_keys == schema.SCHEMA_DEFAULTS[block].keys(), f"{block} differs from schema.yaml"
        for key in stored_keys - {"features", "scorers"}:
            hint = get_type_hints(cls)[fields_by_key[key].name]
            blocks += [(key, nested_class) for nested_class in (hint, *get_args(hint)) if is_dataclass(nested_class)]
    assert {block for block, _ in blocks} == schema.SCHEMA_DEFAULTS.keys()


@pytest.mark.parametrize("system", sorted(path.stem for path in REPOSITORY_ROOT.glob("conf/*.yaml")))
def test_settings_round_trip_through_serialization(system):
    settings = load_settings(system)
    assert schema.deserialize_settings(json.loads(json.dumps(schema.serialize_settings(settings)))) == settings


def test_replacing_thresholds_preserves_identity_and_enrollments(fixture_directory):
    original_bundle = Bundle.open(fixture_directory / "bundle")
    raised_thresholds = replace(original_bundle.thresholds, thresholds=original_bundle.thresholds.thresholds + 1)
    updated_bundle = original_bundle.replace_components(
        thresholds=raised_thresholds.to_arrays(), spare={"limit": np.ones(1, np.float32)}
    )
    assert updated_bundle.identity == original_bundle.identity and updated_bundle.components["spare"]["limit"] == 1
    assert updated_bundle.thresholds.get_threshold() == pytest.approx(original_bundle.thresholds.get_threshold() + 1)
    assert_recorded_score(fixture_directory)


def test_identity_depends_on_enrollment_settings_but_not_fusion(tiny_corpus, tmp_path):
    run, identities = RecipeRun(tiny_corpus, tmp_path, "gaussian_fusion", ("--stop-stage", 5)), []
    for index, option in enumerate(["fusion.seed=0", "fusion.fusers=mean", "scorers.gmm_ubm.map_factor=0.3"]):
        run.run_in_process("--opt", option)
        identities.append(export(run.output_directory, tmp_path / str(index)).identity)
        if index:
            with pytest.raises(SaysoError, match="thresholds would be lost" if index == 1 else "enroll again"):
                export(run.output_directory, tmp_path / "0")
    assert identities[0] == identities[1] != identities[2]


def test_store_saves_texts_and_detects_corruption(tmp_path):
    store, user = Store(tmp_path), User("a", "", "bundle", ("one two", "three"))
    store.save_user(user, {"model": np.ones(2, np.float32)})
    assert store.load_user("a")[0] == user
    (path,) = tmp_path.rglob("*.model")
    path.write_bytes(path.read_bytes().replace(b"three", b"seven"))
    with pytest.raises(SaysoError, match="damaged"):
        store.load_user("a")
