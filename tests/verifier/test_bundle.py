import json
import shutil

import numpy as np
import pytest

from sayso import Bundle, SaysoError, Verifier, export
from sayso.io.data.directory import read_data_dir
from sayso.io.kaldi.archive import write_archive
from support.deployment import run_cli
from support.runs import RecipeRun


@pytest.fixture
def bundle_copy(bundle, tmp_path):
    return shutil.copytree(bundle.folder, tmp_path / "copy")


def test_identity_depends_only_on_content(finished_run, bundle, bundle_copy, tmp_path):
    assert (
        export(finished_run.output_directory, tmp_path / "again").identity
        == bundle.identity
        == Bundle.open(bundle_copy).identity
    )
    assert (
        export(finished_run.output_directory, bundle_copy).identity == bundle.identity
    )  # the same bundle needs no --replace


@pytest.mark.parametrize("damage", ["remove", "truncate", "flip"])
def test_open_names_any_damaged_file(bundle_copy, damage):
    for path in [path for path in bundle_copy.rglob("*") if path.is_file() and path.stat().st_size]:
        original_content = path.read_bytes()
        middle_offset = len(original_content) // 2
        if damage == "remove":
            path.unlink()
        else:
            path.write_bytes(
                original_content[:middle_offset]
                + (bytes([original_content[middle_offset] ^ 1]) + original_content[middle_offset + 1 :])
                * (damage == "flip")
            )
        with pytest.raises(SaysoError, match=path.name):
            Bundle.open(bundle_copy)
        path.write_bytes(original_content)


def test_open_requests_upgrade_for_later_format(bundle_copy):
    (bundle_copy / "bundle.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(SaysoError, match=r"format 3.*Upgrade"):
        Bundle.open(bundle_copy)


def test_export_lists_systems_under_experiment_root(finished_run, tmp_path):
    assert (
        str(finished_run.output_directory)
        in run_cli("export", finished_run.experiment_root, tmp_path / "bundle", expected_status=2).stderr
    )


def test_export_overwrites_only_bundles_and_requires_replace(tiny_run, bundle_copy, tmp_path):
    assert "--replace" in run_cli("export", tiny_run.output_directory, bundle_copy, expected_status=2).stderr
    assert Bundle.open(bundle_copy).thresholds is not None
    (bundle_copy / "notes.txt").write_text("mine")
    assert (
        "notes.txt" in run_cli("export", tiny_run.output_directory, bundle_copy, "--replace", expected_status=2).stderr
    )
    assert (
        "not a bundle" in run_cli("export", tiny_run.output_directory, tmp_path, "--replace", expected_status=2).stderr
    )
    (bundle_copy / "notes.txt").unlink()
    run_cli("export", tiny_run.output_directory, bundle_copy, "--replace")
    assert Bundle.open(bundle_copy).thresholds is None
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


def test_export_rejects_artifacts_from_different_runs(tiny_corpus, tmp_path):
    run, bundle_directory = RecipeRun(tiny_corpus, tmp_path, "gaussian_fusion"), tmp_path / "bundle"
    changed_options = ("--opt", "scorers.gmm_ubm.gaussians=4")
    run.run_in_process("--stop-stage", 5)
    run.run_in_process("--stop-stage", 2)  # nothing is retrained, so the system is still consistent
    assert export(run.output_directory, tmp_path / "complete").thresholds is not None
    run.run_in_process("--stop-stage", 1, *changed_options)  # new settings, old models
    assert (
        "settings.yaml: this file has changed"
        in run_cli("export", run.output_directory, bundle_directory, expected_status=2).stderr
    )
    run.run_in_process("--stop-stage", 4, *changed_options)  # new models, old fusion
    assert (
        "fusion is not trained" in run_cli("export", run.output_directory, bundle_directory, expected_status=2).stderr
    )
    run.run_in_process("--stop-stage", 5, *changed_options)
    shutil.copy(tmp_path / "complete" / "fusion.ark", run.output_directory)
    assert (
        "fusion.ark: this file has changed"
        in run_cli("export", run.output_directory, bundle_directory, expected_status=2).stderr
    )
    assert not bundle_directory.exists()
    run.run_in_process("--stage", 5, "--stop-stage", 5, *changed_options)  # the remedy that the error message gives
    export(run.output_directory, bundle_directory)


def test_export_omits_stale_thresholds(tiny_corpus, speakers, tmp_path):
    run, user = RecipeRun(tiny_corpus, tmp_path, "gmm_ubm"), speakers.users[0]
    run.run_in_process("--stop-stage", 5)
    run.run_in_process("--stop-stage", 4, "--sets", "eval", "--opt", "scorers.gmm_ubm.gaussians=4")
    assert "no threshold" in run_cli("export", run.output_directory, tmp_path / "bundle").stderr
    verifier = speakers.enroll_users(Verifier(tmp_path / "bundle", tmp_path / "store"), [user])
    with pytest.raises(SaysoError, match="--threshold"):
        verifier.verify(user, speakers.get_enrollment_paths(user)[0])
    assert verifier.verify(user, speakers.get_enrollment_paths(user)[0], threshold=0).accepted


def test_precomputed_vector_bundle_scores_trial_lists_but_rejects_audio(tiny_copy, tmp_path):
    rng = np.random.default_rng(0)
    for data_directory in [path for path in tiny_copy.iterdir() if path.is_dir()]:
        vectors = [(name, rng.normal(size=8).astype(np.float32)) for name in read_data_dir(data_directory).utterances]
        write_archive(data_directory / "xvector.ark", vectors, data_directory / "xvector.scp")
    system = tmp_path / "vectors.yaml"
    system.write_text("features: {embedding: {kind: archive}}\nscorers: {embedding: {features: embedding}}\n")
    run, bundle = RecipeRun(tiny_copy, tmp_path, str(system)), tmp_path / "bundle"
    run.run_in_process("--stop-stage", 5)
    export(run.output_directory, bundle)
    run_cli(
        "score", "--bundle", bundle, "--nj", 1, tiny_copy / "eval_enroll", tiny_copy / "eval_test", tmp_path / "new"
    )
    assert (tmp_path / "new").read_text() == (run.output_directory / "scores" / "eval.scores").read_text()
    score_arguments = ["score", "--bundle", bundle, "--nj", 1, tiny_copy / "eval_enroll", tiny_copy / "eval_test"]
    run_cli(*score_arguments, tmp_path / "work/new", "--work", tmp_path / "work")
    assert (tmp_path / "work/new").read_text() == (tmp_path / "new").read_text()
    assert "would be overwritten" in run_cli(*score_arguments, tiny_copy / "eval_test/trials", expected_status=2).stderr
    with pytest.raises(SaysoError, match="sayso score"):
        Verifier(bundle, tmp_path / "store")


@pytest.mark.parametrize("manifest", [None, "", '{"format": 2'])
def test_replace_repairs_bundle_with_damaged_manifest(finished_run, bundle_copy, manifest):
    identity = Bundle.open(bundle_copy).identity
    (bundle_copy / "bundle.json").unlink() if manifest is None else (bundle_copy / "bundle.json").write_text(manifest)
    assert "pass --replace" in run_cli("export", finished_run.output_directory, bundle_copy, expected_status=2).stderr
    (bundle_copy / "notes.txt").write_text("mine")
    run_cli("export", finished_run.output_directory, bundle_copy, "--replace", expected_status=2)
    (bundle_copy / "notes.txt").unlink()
    run_cli("export", finished_run.output_directory, bundle_copy, "--replace")
    assert Bundle.open(bundle_copy).identity == identity
