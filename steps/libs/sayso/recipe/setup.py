"""Construction of a validated experiment from a data tree and a system's settings."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory, is_file, list_matching_paths, path_exists
from sayso.fusion.labels import TrialLabels
from sayso.io.costs import read_costs
from sayso.io.data.directory import read_data_dir
from sayso.io.data.tree import find_sets
from sayso.io.fingerprints import get_file_stamps
from sayso.io.lexicon import Lexicon, find_lexicon_file, read_lexicon
from sayso.models.hmm.em import make_untrained_hmm
from sayso.recipe.cache.artifact import Artifact, compute_digest
from sayso.recipe.cache.code_fingerprint import fingerprint_module
from sayso.recipe.data import DataSplit, TrialSet, has_fixed_phrases, select_sets
from sayso.recipe.experiment import Experiment, ScoringJob
from sayso.recipe.probe import check_feature_only_splits, infer_settings_from_data
from sayso.recipe.protocol_checks import check_protocol
from sayso.recipe.storage.checksums import require_trained_system
from sayso.recipe.transcripts import check_claimed_words, resolve_phrases
from sayso.system.files import load_hmm
from sayso.system.settings import SETTINGS_FILE, SystemSettings, load_settings

log = logging.getLogger("sayso")


def open_experiment(
    data_root: Path,
    lang_path: Path | None,
    output_directory: Path,
    settings: SystemSettings,
    sets: Sequence[str] | None = None,
) -> Experiment:
    """Read and validate all tables in `data_root`, and return the experiment.

    `lang_path` is a lexicon or its directory. The default is the data tree's lexicon, if it has one.
    """
    if not is_directory(data_root / "train"):
        raise SaysoError(
            f"{data_root}: not a data tree: it has no train directory. See docs/own-corpus.md for the layout. To score "
            "its sets without training, create a bundle with `sayso pretrained BUNDLE`, and pass --bundle BUNDLE to "
            "run.sh."
        )
    trial_sets = {name: _read_trial_set(data_root, name) for name in select_sets(data_root, sets)}
    train_split = DataSplit("train", read_data_dir(data_root / "train"))
    if settings.hmm and settings.hmm.is_optional and not has_fixed_phrases(train_split, list(trial_sets.values())):
        log.info("The data has no fixed phrases, so the optional HMM is disabled")
        settings = replace(settings, hmm=None)
    if settings.fusion is not None and not settings.fusion.heldout and "dev" in find_sets(data_root):
        trial_sets["dev"] = trial_sets.get("dev") or _read_trial_set(data_root, "dev")
    read_costs(data_root)  # report an invalid costs file now instead of in stage 6
    dev_name, warnings = "dev", check_protocol(output_directory, settings, train_split, trial_sets)
    if settings.fusion is not None:
        train_split, dev = _resolve_dev_set(data_root, output_directory, settings, train_split, trial_sets.get("dev"))
        trial_sets[dev.name], dev_name = dev, dev.name
    sorted_sets = dict(sorted(trial_sets.items()))
    experiment = Experiment(
        output_directory,
        settings,
        output_directory,
        sorted_sets,
        train_split=train_split,
        data_root=data_root,
        dev_name=dev_name,
        warnings=warnings,
    )
    prepare_experiment(experiment, lang_path or data_root)
    speaker_count = len(set(train_split.data.speaker_by_utterance.values()))
    if speaker_count == 1 or (settings.fusion is not None and speaker_count == len(train_split.utterances)):
        log.warning(
            "Warning: %s has no two speakers with several recordings. Check its utt2spk.", train_split.data.path
        )
    return experiment


def load_trained_settings(system_directory: Path, override_settings: SystemSettings | None = None) -> SystemSettings:
    """Verify the trained system in `system_directory`, and return `override_settings` or else its saved settings."""
    if not is_file(system_directory / SETTINGS_FILE):
        raise SaysoError(
            f"{system_directory}: no trained system in this directory ({SETTINGS_FILE} is missing). Train one first."
        )
    require_trained_system(system_directory)
    return override_settings or load_settings(str(system_directory.absolute() / SETTINGS_FILE))


def open_scoring_job(
    system_directory: Path,
    output_directory: Path,
    enrollment_directory: Path,
    test_directory: Path | None = None,
    lang_path: Path | None = None,
    set_name: str | None = None,
    settings: SystemSettings | None = None,
) -> tuple[ScoringJob, DataSplit]:
    """Return a job for the system in `system_directory`, and its enrollment split.

    The job has one trial set if `test_directory` is given, and none otherwise.
    """
    settings = load_trained_settings(system_directory, settings)
    experiment = ScoringJob(output_directory, settings, system_directory)
    set_name = set_name or Path(os.path.abspath(enrollment_directory)).name.removesuffix("_enroll")
    if test_directory is None:
        enrollment_split = DataSplit("enroll", read_data_dir(enrollment_directory), set_name)
        if not enrollment_split.data.models:
            raise SaysoError(
                f"{enrollment_directory / 'model2utt'}: no such file. Write one `model utt utt ...` line per model."
            )
    else:
        experiment.trial_sets[set_name] = TrialSet.from_directories(set_name, enrollment_directory, test_directory)
        enrollment_split = experiment.trial_sets[set_name].enrollment_split
    splits = experiment.splits or [enrollment_split]
    if settings.is_text_dependent and not settings.hmm and enrollment_split.data.text is not None:
        resolve_phrases(splits, None, None, output_directory)
    if settings.hmm:
        experiment.lexicon_override_path = find_lexicon_file(lang_path) if lang_path else None
        hmm = load_hmm(system_directory, experiment.lexicon_override_path)
        resolve_phrases(
            splits, hmm.lexicon, experiment.lexicon_override_path or system_directory / "lexicon.txt", output_directory
        )
        for split in splits:
            check_claimed_words(split, hmm.lexicon, hmm.phone_ids)
    check_audio_exists(experiment)
    check_feature_only_splits(settings, splits)
    return experiment, enrollment_split


def prepare_experiment(experiment: Experiment, lang_path: Path) -> None:
    """Resolve the transcripts against the lexicon, and infer the data-dependent settings of `experiment`."""
    if experiment.settings.is_text_dependent:
        path = find_lexicon_file(lang_path) if experiment.settings.hmm else None
        experiment.lexicon = read_lexicon(path) if path else None
        resolve_phrases(experiment.splits, experiment.lexicon, path, experiment.output_directory)
    if experiment.settings.hmm:
        phrases = set(experiment.train_split.phrases.values())
        lexicon = experiment.lexicon or Lexicon({word: [("word",)] for phrase in phrases for word in phrase.split()})
        phone_ids = make_untrained_hmm(lexicon, phrases, 1).phone_ids
        for split in experiment.splits[1:]:
            check_claimed_words(split, lexicon, phone_ids)
    check_audio_exists(experiment)
    experiment.settings = infer_settings_from_data(experiment.settings, experiment.splits)


def check_audio_exists(experiment: ScoringJob) -> None:
    """Raise SaysoError, before training, if an enrollment or test file is missing. Training tolerates a few."""
    for split in experiment.splits:
        if split.role != "train" and split.data.audio is not None:
            for utterance in split.utterances:
                source = split.data.audio[utterance]
                if not source.is_command and not path_exists(source.path_or_command):
                    raise SaysoError(
                        f"{split.data.get_location(utterance)}: {source} (utterance {utterance}) does not exist. "
                        "Correct the path; a relative path is resolved from the working directory."
                    )


def _read_trial_set(data_root: Path, name: str) -> TrialSet:
    return TrialSet.from_directories(name, data_root / f"{name}_enroll", data_root / f"{name}_test")


def _resolve_dev_set(
    data_root: Path, output_directory: Path, settings: SystemSettings, train_split: DataSplit, dev: TrialSet | None
) -> tuple[DataSplit, TrialSet]:
    """Return the training split and the labelled set on which the fusion is trained, held out if necessary."""
    from sayso.training.cross_validation import SpeakerFolds

    assert settings.fusion is not None
    if settings.fusion.heldout or dev is None or dev.test_split.data.load_trials().target is None:
        set_names = find_sets(data_root)  # a dev set that cannot train the fusion is still scored
        train_split, dev = _hold_out_dev_set(
            data_root, output_directory, settings, train_split, "dev" + "_heldout" * ("dev" in set_names)
        )
    labels = TrialLabels.from_trials(dev.test_split.data.load_trials(), dev.model_speakers)
    SpeakerFolds.from_labels(settings.fusion, labels)  # raises early if there are too few speakers
    return train_split, dev


def _hold_out_dev_set(
    data_root: Path, output_directory: Path, settings: SystemSettings, train_split: DataSplit, name: str
) -> tuple[DataSplit, TrialSet]:
    from sayso.recipe.heldout import compute_median_enrollment_size, write_heldout_split

    assert settings.fusion is not None
    heldout_root = output_directory / "heldout"
    is_text_dependent = settings.is_text_dependent
    min_speakers = 2 * max(3, settings.fusion.folds)
    table_stamps = get_file_stamps(sorted(path for path in train_split.data.path.iterdir() if is_file(path)))
    enrollment_size, seed = compute_median_enrollment_size(data_root), settings.fusion.seed
    is_prompted = is_text_dependent and any(
        path_exists(path / "utt2prompt") for path in list_matching_paths(data_root, "*_test")
    )
    code_fingerprint = fingerprint_module(write_heldout_split.__module__)
    inputs = compute_digest(
        train_split.fingerprint,
        table_stamps,
        is_text_dependent,
        min_speakers,
        seed,
        enrollment_size,
        is_prompted,
        code_fingerprint,
    )
    outputs = [heldout_root / split_name / "*" for split_name in ("train", "dev_enroll", "dev_test")]
    if not (artifact := Artifact(output_directory, "heldout", 0, inputs, outputs)).is_current():
        with artifact.write_outputs():
            write_heldout_split(
                train_split.data,
                heldout_root,
                is_text_dependent=is_text_dependent,
                min_speakers=min_speakers,
                seed=seed,
                recordings_per_model=enrollment_size,
                is_prompted=is_prompted,
            )
    dev = TrialSet.from_directories(name, heldout_root / "dev_enroll", heldout_root / "dev_test")
    speaker_count = len(set(dev.enrollment_split.data.speaker_by_utterance.values()))
    log.info(
        "No labelled dev set is in use: %d training speakers are held out as dev, in %s", speaker_count, heldout_root
    )
    return DataSplit("train", read_data_dir(heldout_root / "train")), dev
