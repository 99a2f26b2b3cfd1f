"""Stage 2 for a scorer of type `words`, which is fitted on simulated word errors instead of the training set."""

from dataclasses import replace
from itertools import islice

import numpy as np

from sayso.core.arrays import Ragged
from sayso.core.errors import SaysoError
from sayso.features.usability import get_unusable_reason
from sayso.recipe.experiment import Experiment
from sayso.recipe.simulated_phrase_trials import SpeakerShard, apply_random_channel, make_speaker_shards
from sayso.recipe.storage.models import SystemReference
from sayso.scorers.phrase.words import WordScorer, WordScorerSettings
from sayso.scorers.speaker.neural import NeuralScorer
from sayso.system.trained import System
from sayso.training.word_errors import CORRECT_PHRASE, SimulatedPhraseTrials
from sayso.training.word_scorer import PhraseTrialFeatures, fit_word_scorer, make_default_word_scorer

WORD_ERRORS_PER_SIMULATION = 3
SIMULATION_BATCH_SIZE = 32


def train_word_scorer(experiment: Experiment, name: str) -> WordScorer:
    """Return the word scorer `name`, fitted on word errors simulated from `experiment.phrase_simulation_split`."""
    settings, split = experiment.settings.scorers[name].settings, experiment.phrase_simulation_split
    assert isinstance(settings, WordScorerSettings)
    if (extractor := experiment.make_extractor(split)) is None:
        raise SaysoError(f"{split.data.path}: scorers.{name} requires audio to simulate word errors. Add a wav.scp.")
    neural_spec = replace(experiment.settings.scorers[settings.neural_scorer_name], norm=None)
    front_end_names = {
        *neural_spec.settings.front_end_names,
        experiment.settings.hmm and experiment.settings.hmm.features,
    }
    features = {key: front_end for key, front_end in experiment.settings.features.items() if key in front_end_names}
    neural_only_settings = replace(
        experiment.settings, features=features, scorers={settings.neural_scorer_name: neural_spec}
    )
    system = SystemReference(
        experiment.output_directory.absolute(),
        neural_only_settings,
        None,
        experiment.get_scorer_artifact(name).fingerprint,
    )
    tasks = [
        (system, shard)
        for shard in make_speaker_shards(split, extractor, settings.max_simulated_enrollments, settings.seed)
    ]
    trial_features = [
        item
        for shard_features in experiment.workers.map(_extract_shard_features, tasks, name)
        for item in shard_features
    ]
    return fit_word_scorer(_make_unfitted_scorer(system.load_system()), trial_features)


def _make_unfitted_scorer(system: System) -> WordScorer:
    (neural_scorer,) = system.scorers.values()
    assert isinstance(neural_scorer, NeuralScorer)
    return make_default_word_scorer(neural_scorer)


def _extract_shard_features(system_reference: SystemReference, shard: SpeakerShard) -> list[PhraseTrialFeatures]:
    system, rng, trial_features = system_reference.load_system(), np.random.default_rng([*shard.seed, 1]), []
    sample_rate, simulations = system.context.sample_rate, shard.simulate_trials(system, WORD_ERRORS_PER_SIMULATION)
    while batch := [
        (speaker, apply_random_channel(simulation, sample_rate, rng))
        for speaker, simulation in islice(simulations, SIMULATION_BATCH_SIZE)
    ]:
        word_features, offset = _extract_word_features(system, [simulation for _, simulation in batch]), 0
        for speaker, simulation in batch:
            simulation_rows = np.arange(
                offset, offset := offset + len(simulation.enrollment_utterances) + len(simulation.test_utterances)
            )
            enrollment_rows, test_rows = (
                indices[word_features.lengths[indices] > 0]
                for indices in np.split(simulation_rows, [len(simulation.enrollment_utterances)])
            )
            error_types = [
                list(simulation.test_utterances)[row - simulation_rows[len(simulation.enrollment_utterances)]]
                for row in test_rows
            ]
            if CORRECT_PHRASE in error_types:
                trial_features.append(
                    PhraseTrialFeatures(
                        speaker,
                        simulation.claimed_text,
                        word_features.take(enrollment_rows),
                        word_features.take(test_rows),
                        error_types,
                    )
                )
    return trial_features


def _extract_word_features(system: System, simulations: list[SimulatedPhraseTrials]) -> Ragged:
    """Return the word features of each simulation's enrollment utterances, followed by those of its tests.

    An unusable recording has no rows.
    """
    sample_rate, trim_non_speech = system.context.sample_rate, system.settings.audio.trim_non_speech
    recordings = [
        trim_non_speech(samples, sample_rate)
        for simulation in simulations
        for samples in (*simulation.enrollment_utterances, *simulation.test_utterances.values())
    ]
    texts = [
        text
        for simulation in simulations
        for text in (*simulation.enrollment_texts, *[simulation.claimed_text] * len(simulation.test_utterances))
    ]
    usable_indices = [
        index for index, samples in enumerate(recordings) if not get_unusable_reason(samples, sample_rate)
    ]
    word_features = _make_unfitted_scorer(system).extract_word_features(
        system.extract_batch(
            [recordings[index] for index in usable_indices], [texts[index] for index in usable_indices]
        )
    )
    lengths = np.zeros(len(recordings), np.intp)
    lengths[usable_indices] = word_features.lengths
    return Ragged(word_features.data, lengths)
