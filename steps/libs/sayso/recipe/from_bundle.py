"""Support for run.sh --bundle: scoring with an unmodified bundle, or reusing its scorers in another system."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sayso.bundle.directory import Bundle
from sayso.core.errors import SaysoError
from sayso.io.data.tree import find_sets
from sayso.recipe.data import select_sets
from sayso.recipe.experiment import ReportingJob
from sayso.recipe.protocol_checks import check_protocol
from sayso.recipe.setup import open_scoring_job
from sayso.recipe.stages import enroll, features, fuse, report, score
from sayso.system.files import get_cohort_path, get_scorer_path
from sayso.system.settings import SystemSettings


def _apply_fusion(job: ReportingJob) -> None:
    for trial_set in job.trial_sets.values():
        fuse.apply_trained_fusion(job, trial_set)


BUNDLE_STAGES: dict[int, Callable[[ReportingJob], None]] = {
    1: features.run_features_stage,
    3: enroll.run_enroll_stage,
    4: score.run_score_stage,
    5: _apply_fusion,
    6: report.run_report_stage,
}


def open_bundle_job(
    data_root: Path, output_directory: Path, bundle: Bundle, requested_set_names: Sequence[str] | None
) -> ReportingJob:
    """Return a job that scores sets with `bundle`. Nothing is fitted, so train/ is optional and dev is not special."""
    bundle.require_fusion()
    if not find_sets(data_root):
        raise SaysoError(
            f"{data_root}: there is no set to score, such as eval_enroll with eval_test. See docs/own-corpus.md."
        )
    job = ReportingJob(output_directory, bundle.system.settings, bundle.folder, data_root=data_root, dev_name="")
    for name in select_sets(data_root, requested_set_names):
        enrollment_directory, test_directory = data_root / f"{name}_enroll", data_root / f"{name}_test"
        job.trial_sets |= open_scoring_job(
            bundle.folder, output_directory, enrollment_directory, test_directory, set_name=name, settings=job.settings
        )[0].trial_sets
    job.warnings = check_protocol(output_directory, job.settings, None, job.trial_sets)
    return job


def find_reusable_files(bundle: Bundle, settings: SystemSettings) -> dict[str, Path]:
    """Return the bundle's files by artifact name, for scorers with equal name, training settings and front ends."""
    bundle_settings, files = bundle.system.settings, {}

    def get_training_signature(system: SystemSettings, name: str) -> object:
        scorer_spec = system.scorers[name]
        front_ends = [system.features[front_end_name] for front_end_name in scorer_spec.settings.front_end_names]
        return (
            scorer_spec.type,
            scorer_spec.settings.get_training_settings(),
            front_ends,
            system.audio.effective_sample_rate,
        )

    if settings.hmm is None:  # a scorer may depend on the states of the HMM that it was trained with
        for name, spec in settings.scorers.items():
            is_matching = name in bundle_settings.scorers and get_training_signature(
                bundle_settings, name
            ) == get_training_signature(settings, name)
            if is_matching and all(f"scorer.{dependency}" in files for dependency in spec.settings.scorer_dependencies):
                files[f"scorer.{name}"] = get_scorer_path(bundle.folder, name)
                if spec.norm and spec == bundle_settings.scorers[name]:
                    files[f"cohort.{name}"] = get_cohort_path(bundle.folder, name)
    if not files:
        raise SaysoError(
            f"{bundle.folder}: this system can reuse no scorer from the bundle. It must have no HMM, and a scorer with "
            "the same name, settings and front ends. Omit --system to use the bundle unmodified."
        )
    return files
