"""Stage 2: training of the alignment HMM, then of each scorer's background models and cohort."""

import logging
from dataclasses import replace
from pathlib import Path

from sayso.io.atomic import write_atomically
from sayso.io.kaldi.archive import write_arrays
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.hmm.em import restrict_lexicon
from sayso.recipe.cache.artifact import Artifact
from sayso.recipe.excluded_utterances import (
    check_excluded_fraction,
    log_excluded_utterances,
    read_excluded_utterances,
    write_excluded_utterances,
)
from sayso.recipe.experiment import Experiment
from sayso.recipe.stages.train_words import train_word_scorer
from sayso.recipe.storage.features import StoredFeatures, read_scp_files, write_scp_files, write_shard
from sayso.recipe.storage.training_set import ALIGNMENT_STREAM, StoredTrainingSet, clear_feature_cache
from sayso.scorers.batch import ScorerContext
from sayso.scorers.cohort import Cohort
from sayso.system.files import UBM_FILE, get_cohort_path, get_scorer_path, load_context, save_hmm, save_ubm
from sayso.system.trained import load_scorer
from sayso.training.monophones import train_monophones

log = logging.getLogger("sayso")


def run_train_stage(experiment: Experiment) -> None:
    if all(artifact.is_current() for artifact in experiment.get_training_artifacts()):
        log.info("The background models are up to date")
    else:
        _train_outdated_artifacts(experiment)
    if not experiment.get_ubm_artifact().is_current():
        _write_ubm(experiment)


def _train_outdated_artifacts(experiment: Experiment) -> None:
    experiment.get_features_artifact(experiment.train_split).require_current()
    if experiment.settings.hmm and not experiment.get_hmm_artifact().is_current():
        train_hmm(experiment)
    context = load_context(experiment.output_directory, experiment.settings)
    if context.hmm is not None:
        training_lexicon = restrict_lexicon(context.hmm.lexicon, experiment.train_split.phrases.values())
        context = replace(context, hmm=context.hmm.with_lexicon(training_lexicon))
    directory, specs = experiment.output_directory, experiment.settings.scorers
    for name, spec in specs.items():
        dependencies = {
            dependency_name: load_scorer(directory, dependency_name, specs[dependency_name], context)
            for dependency_name in spec.settings.scorer_dependencies
        }
        if _needs_training(experiment, experiment.get_scorer_artifact(name), get_scorer_path(directory, name)):
            _train_scorer(experiment, name, replace(context, scorers=dependencies))
        if spec.norm and _needs_training(
            experiment, experiment.get_cohort_artifact(name), get_cohort_path(directory, name)
        ):
            _train_cohort(experiment, name, replace(context, scorers=dependencies))
    clear_feature_cache()


def _needs_training(experiment: Experiment, artifact: Artifact, path: Path) -> bool:
    """Return whether `artifact` is out of date, after copying it to `path` if a bundle supplies it."""
    if artifact.name in experiment.pretrained_files and not artifact.is_current():
        with artifact.write_outputs(), write_atomically(path) as stream:
            stream.write(experiment.pretrained_files[artifact.name].read_bytes())
        log.info("Copied %s from the bundle", artifact.name)
    return not artifact.is_current()


def train_hmm(experiment: Experiment) -> None:
    """Train the monophone HMM, and write it with the alignments of the training split."""
    settings, directory, artifact = experiment.settings, experiment.output_directory, experiment.get_hmm_artifact()
    assert settings.hmm is not None
    training_set = StoredTrainingSet(experiment, artifact, ScorerContext(settings.features))
    dimension = settings.spectral_front_ends[settings.hmm.features].dimension
    hmm, alignments = train_monophones(training_set, settings.hmm, experiment.lexicon, dimension)
    shards = [
        {training_set.utterances[row]: transition_ids for row, transition_ids in zip(rows, shard_alignments)}
        for rows, shard_alignments in zip(training_set.shards, alignments)
    ]
    # Transition-ids start at 1, so 0 marks a failed alignment.
    unaligned_utterances = {
        utterance: "too short for its transcript"
        for shard in shards
        for utterance, transition_ids in shard.items()
        if not transition_ids[0]
    }
    excluded_utterances = StoredFeatures(directory, "train").index.excluded_utterances | unaligned_utterances
    # Checked before write_outputs removes the previous files.
    check_excluded_fraction(experiment.train_split, excluded_utterances, settings.audio.max_excluded_fraction)
    with artifact.write_outputs():
        locations: dict[str, str] = {}
        for shard_index, shard in enumerate(shards):
            locations |= write_shard(
                directory / "ali", "ali", shard_index, (record for record in shard.items() if record[1][0])
            )
        save_hmm(directory, hmm)
        write_scp_files(directory / "ali", {"ali": locations})
        write_excluded_utterances(directory / "ali", unaligned_utterances)
    training_set.remove_checkpoints()
    log_excluded_utterances(experiment.train_split, unaligned_utterances)
    log.info(
        "HMM: %d phones, %d states, %d Gaussians",
        len(hmm.phone_ids),
        len(hmm.gmms.gaussian_counts),
        len(hmm.gmms.weights),
    )


def _train_scorer(experiment: Experiment, name: str, context: ScorerContext) -> None:
    spec, artifact = experiment.settings.scorers[name], experiment.get_scorer_artifact(name)
    training_set = _open_training_set(experiment, artifact, context)
    scorer = (
        train_word_scorer(experiment, name)
        if spec.type == "words"
        else spec.scorer_class.train(spec.settings, context, training_set)
    )
    with artifact.write_outputs():
        write_arrays(get_scorer_path(experiment.output_directory, name), scorer.arrays())
    training_set.remove_checkpoints()
    log.info("Trained the scorer %s", name)


def _write_ubm(experiment: Experiment) -> None:
    """Write the first scorer's UBM to UBM_FILE, if it is a single GMM."""
    directory, (name, spec) = experiment.output_directory, next(iter(experiment.settings.scorers.items()))
    ubm = getattr(load_scorer(directory, name, spec, load_context(directory, experiment.settings)), "ubm", None)
    with experiment.get_ubm_artifact().write_outputs():
        if isinstance(ubm, DiagGmmSet) and len(ubm.gaussian_counts) == 1:
            save_ubm(directory / UBM_FILE, ubm)


def _train_cohort(experiment: Experiment, name: str, context: ScorerContext) -> None:
    spec, artifact = experiment.settings.scorers[name], experiment.get_cohort_artifact(name)
    assert spec.norm is not None
    scorer = load_scorer(experiment.output_directory, name, spec, context)
    cohort = Cohort.from_training_set(
        spec.norm, scorer, spec.settings, _open_training_set(experiment, artifact, context)
    )
    with artifact.write_outputs():
        write_arrays(get_cohort_path(experiment.output_directory, name), cohort.to_arrays())


def _open_training_set(experiment: Experiment, artifact: Artifact, context: ScorerContext) -> StoredTrainingSet:
    if context.hmm is None:
        return StoredTrainingSet(experiment, artifact, context)
    directory = experiment.output_directory / "ali"
    alignments = {ALIGNMENT_STREAM: read_scp_files(directory, ["ali"])["ali"]}
    return StoredTrainingSet(
        experiment, artifact, context, alignments, excluded_utterances=read_excluded_utterances(directory)
    )
