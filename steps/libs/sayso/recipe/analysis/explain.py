"""Frame-level decomposition of the score of one trial of a completed experiment."""

from pathlib import Path

import numpy as np

from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory, is_file
from sayso.core.script import format_suggestion
from sayso.io.data.directory import read_data_dir
from sayso.io.kaldi.archive import read_entries
from sayso.io.tables import Table, read_table
from sayso.recipe.storage.audio import FeatureExtractor
from sayso.recipe.storage.checksums import require_trained_system
from sayso.recipe.storage.features import StoredFeatures, StoredRecordings, get_feature_directory, read_scp_files
from sayso.report.trial_plot import PhoneSegment, TrialExplanation
from sayso.scorers.batch import Batch
from sayso.scorers.speaker.gmm_hmm import GmmHmmScorer
from sayso.system.trained import System


def explain_trial(
    system_directory: Path, test_directory: Path, model: str, utterance: str, requested_scorer: str | None
) -> TrialExplanation:
    """Return the per-frame LLRs and per-phone score contributions of `utterance` against `model`.

    The utterance is aligned to the claimed phrase, as in stage 4. The pair need not be in the trial list.
    """
    split_name = test_directory.absolute().name
    model_directory = system_directory / "models" / split_name.removesuffix("_test")
    if not is_file(model_directory / "text") or not is_directory(get_feature_directory(system_directory, split_name)):
        raise SaysoError(
            f"{system_directory}: it has no models for {test_directory}. Pass a system that has scored this SET_test."
        )
    require_trained_system(system_directory)
    system = System.from_directory(system_directory)
    scorer_name, frame_scorer = _select_frame_scorer(system, system_directory, requested_scorer)
    phrases = read_table(model_directory / "text", allow_empty=True)
    if model not in phrases:
        raise SaysoError(f"{phrases.path}: there is no model '{model}'.{format_suggestion(model, list(phrases))}")
    sources, prompts = (test_data := read_data_dir(test_directory)).audio, test_data.prompts or Table()
    claim = system.resolve_text(prompts[utterance]) if utterance in prompts else phrases[model]
    extractor = FeatureExtractor(system.settings, sources) if sources else None
    recordings = _select_test_recording(StoredFeatures(system_directory, split_name, extractor), utterance)
    batch = Batch.from_recordings(system.context, recordings.open(), [claim])
    alignment = batch.alignment
    if not alignment.is_speech.any():
        raise SaysoError(f"Utterance '{utterance}' is too short to align to '{claim}', so it has the floor score.")

    (model_matrix,) = read_entries([read_scp_files(model_directory, [scorer_name])[scorer_name][model]], "any")
    frame_llrs = frame_scorer.compute_frame_scores(
        model_matrix, batch.get_features(frame_scorer.settings.features).data, alignment.pdf_ids
    )
    frame_contributions = np.where(alignment.is_speech, frame_llrs, 0) / alignment.is_speech.sum()
    symbols = {phone_id: symbol for symbol, phone_id in frame_scorer.hmm.phone_ids.items()}
    phones = [
        PhoneSegment(
            symbols[phone],
            start_frame,
            frame_count,
            float(frame_contributions[start_frame : start_frame + frame_count].sum()),
            bool(alignment.is_speech[start_frame]),
        )
        for phone, start_frame, frame_count in alignment.get_phone_segments(0)
    ]
    audio = (
        next(extractor.select_utterances([utterance]).read_recordings())
        if extractor and utterance in extractor.sources
        else None
    )
    if isinstance(audio, SaysoError):
        raise audio
    return TrialExplanation(model, utterance, claim, scorer_name, frame_llrs, phones, audio)


def _select_frame_scorer(
    system: System, system_directory: Path, requested_name: str | None
) -> tuple[str, GmmHmmScorer]:
    """Return (name, scorer) of the gmm_hmm scorer `requested_name`, or of the first eligible one if it is None."""
    eligible_scorers = {
        name: scorer
        for name, scorer in system.scorers.items()
        if isinstance(scorer, GmmHmmScorer) and not scorer.settings.realign_with_speaker_model
    }
    if not eligible_scorers:
        raise SaysoError(
            f"{system_directory}: no scorer computes frame scores along the phrase alignment. "
            "Use a system with a gmm_hmm scorer whose own_path is false."
        )
    name = requested_name or next(iter(eligible_scorers))
    if name not in eligible_scorers:
        raise SaysoError(f"--scorer must be one of {', '.join(eligible_scorers)} for {system_directory}, got '{name}'.")
    return name, eligible_scorers[name]


def _select_test_recording(features: StoredFeatures, utterance: str) -> StoredRecordings:
    index = features.index
    if utterance in index.excluded_utterances:
        raise SaysoError(
            f"Utterance '{utterance}' is unusable, so it has the floor score: {index.excluded_utterances[utterance]}"
        )
    if utterance not in index.frame_counts:
        suggestion = format_suggestion(utterance, list(index.frame_counts))
        raise SaysoError(f"{features.feature_directory}: there is no test '{utterance}'.{suggestion}")
    return features.select_recordings([utterance])
