"""Neural network training: one network per front end, each on a separate worker, checkpointed after every pass."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sayso.core.arrays import (
    Arrays,
    Bools,
    Floats,
    Ints,
    Ragged,
    add_index_prefixes,
    add_key_prefix,
    group_by_name,
    select_by_prefix,
)
from sayso.features.vad import find_high_energy_segments
from sayso.models.hmm.model import Hmm
from sayso.models.nnet.inputs import OTHER_STATE, SILENCE_STATE
from sayso.models.nnet.network import STRIDE, Branch, Network
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.speaker.network_settings import MIN_CROP_FRAMES, NetworkSettings, compute_band_centers
from sayso.scorers.training_set import TrainingSet
from sayso.training.minibatches import IGNORED_LABEL, NO_PHRASE_LABEL, MinibatchSampler, quantize_log_powers
from sayso.training.optimizer import update_weights

MAX_LOADED_FRAMES = 1_000_000  # per worker; a larger corpus is partitioned, and each pass reads one partition
MAX_SPEAKERS, MAX_PHRASES, MAX_STATES = 3000, 500, 500
MIN_PHRASE_SPEAKERS = 3  # with fewer speakers, the phrase label is confounded with speaker identity
STEPS_PER_PASS = 150  # between checkpoints
PHRASE_SCALE = 12.0
VALIDATION_MINIBATCHES = 4


@dataclass(frozen=True)
class TrainingPlan:
    """Label mappings, step count and minibatch dimensions for network training."""

    speaker_labels: dict[str, int]
    phrase_labels: dict[str, int]
    pdf_labels: Ints  # the label of each of the HMM's pdfs; empty without an HMM
    step_count: int
    minibatch_size: int  # crops per minibatch
    crop_frame_count: int  # frames per crop

    @property
    def has_transcripts(self) -> bool:
        return len(self.pdf_labels) > 0

    def make_branches(self, settings: NetworkSettings, progress: float = 1.0) -> dict[str, Branch]:
        """Return the branch configurations by name, with the margins for the training `progress` in [0, 1]."""
        margin_scale = min(1.0, 3 * progress)  # the full margin would prevent early convergence
        width, speaker_class_count = settings.width, len(self.speaker_labels) * len(settings.warps)
        pooled_width, embedding_width = settings.pooled_width or 3 * width, settings.embedding_width or width
        speaker_branch = Branch(
            pooled_width, embedding_width, speaker_class_count, 0.15 * margin_scale, scale=20.0, loss_weight=1.0
        )
        phrase_branch = Branch(
            width, width // 2, len(self.phrase_labels) + 1, 0.1 * margin_scale, scale=PHRASE_SCALE, loss_weight=1.5
        )
        return {"voice": speaker_branch, "phrase": phrase_branch} if self.has_transcripts else {"voice": speaker_branch}


def train_networks(
    settings: NetworkSettings, context: ScorerContext, data: TrainingSet, hmm: Hmm | None
) -> tuple[list[Network], TrainingPlan]:
    """Return one trained network per front end, and the training plan.

    The targets are speakers, phrases and HMM states or, if `hmm` is None, speakers and speech/non-speech labels.
    """
    band_centers_hz = [compute_band_centers(context, name) for name in settings.front_end_names]
    plan = _make_training_plan(settings, hmm, data)
    recording_indices = np.flatnonzero([speaker in plan.speaker_labels for speaker in data.speakers])
    partition_count = min(
        math.ceil(data.frame_counts[recording_indices].sum() / MAX_LOADED_FRAMES), len(recording_indices)
    )
    validation_mask = _make_validation_mask(data.speakers, settings.validation)
    passes = np.array_split(np.arange(plan.step_count), math.ceil(plan.step_count / STEPS_PER_PASS))

    completed_passes, checkpoint = data.load_checkpoint() or (0, {})
    states = [
        select_by_prefix(checkpoint, f"{network_index}/") for network_index in range(len(settings.front_end_names))
    ]
    for pass_index in range(completed_passes, len(passes)):
        partition = recording_indices[pass_index % partition_count :: partition_count]
        jobs = list(zip(range(len(states)), band_centers_hz, states))
        arguments = (settings, plan, passes[pass_index], validation_mask[partition])
        results = list(data.map(_train_pass, *arguments, shards=[partition] * len(jobs), shard_args=jobs))
        states = [state for state, _ in results]
        losses = {
            name: float(np.mean([network_losses[name] for _, network_losses in results])) for name in results[0][1]
        }
        data.save_checkpoint(pass_index + 1, add_index_prefixes(states), "", **losses)
    return [Network.from_arrays(state) for state in states], plan


def _make_training_plan(settings: NetworkSettings, hmm: Hmm | None, data: TrainingSet) -> TrainingPlan:
    speakers = list(dict.fromkeys(data.speakers))[:MAX_SPEAKERS]
    sample_shards = data.select_shards(MAX_LOADED_FRAMES)
    phrases: list[str] = []
    pdf_labels: Ints = np.zeros(0, np.int32)
    if hmm is None:
        speech_frames = data.sum_over_shards(_count_speech_frames, settings.features, shards=sample_shards)
    else:
        pdf_counts = data.sum_over_shards(_count_pdfs, len(hmm.is_speech_pdf), shards=sample_shards) * hmm.is_speech_pdf
        phrases = _select_frequent_phrases(data)
        pdf_labels = _assign_pdf_labels(hmm, pdf_counts)
        speech_frames = int(pdf_counts.sum())

    speech_frames /= sum(map(len, sample_shards))  # mean per recording
    crop_frames = STRIDE * round(np.clip(speech_frames + 8, MIN_CROP_FRAMES, settings.crop_frames) / STRIDE)
    total_frames = settings.epochs * len(data.frame_counts) * max(speech_frames, crop_frames)  # summed over all epochs
    step_count = int(np.clip(total_frames / settings.step_frames, settings.min_steps, settings.max_steps))
    minibatch_size = max(
        int(np.clip(total_frames / step_count, settings.step_frames / 3, settings.step_frames) / crop_frames), 16
    )
    return TrainingPlan(
        speaker_labels={speaker: label for label, speaker in enumerate(speakers)},
        phrase_labels={phrase: label for label, phrase in enumerate(phrases, NO_PHRASE_LABEL + 1)},
        pdf_labels=pdf_labels,
        step_count=step_count,
        minibatch_size=minibatch_size,
        crop_frame_count=crop_frames,
    )


def _select_frequent_phrases(data: TrainingSet) -> list[str]:
    speaker_counts = Counter(phrase for phrase, _ in dict.fromkeys(zip(data.phrases, data.speakers)))
    return [phrase for phrase, count in speaker_counts.most_common(MAX_PHRASES) if count >= MIN_PHRASE_SPEAKERS]


def _assign_pdf_labels(hmm: Hmm, pdf_counts: Ints) -> Ints:
    """Return the state label of each pdf. Speech pdfs outside the MAX_STATES most frequent map to OTHER_STATE."""
    frequent_pdfs = np.argsort(-pdf_counts, kind="stable")[: min(MAX_STATES, hmm.is_speech_pdf.sum())]
    labels = np.where(hmm.is_speech_pdf, OTHER_STATE, SILENCE_STATE).astype(np.int32)
    labels[frequent_pdfs] = OTHER_STATE + 1 + np.arange(len(frequent_pdfs))
    return labels


def _make_validation_mask(speakers: Sequence[str], fraction: float) -> Bools:
    """Return a mask of an evenly spaced `fraction` of the recordings. Each speaker's first one stays in training."""
    candidates = np.concatenate([indices[1:] for indices in group_by_name(speakers).values()])
    validation_count = min(math.ceil(fraction * len(speakers)), len(candidates))
    return np.isin(
        np.arange(len(speakers)), candidates[np.linspace(0, len(candidates) - 1, validation_count).astype(np.intp)]
    )


def _count_pdfs(batch: Batch, pdf_count: int) -> Ints:
    return np.bincount(batch.alignment.pdf_ids, minlength=pdf_count)


def _count_speech_frames(batch: Batch, front_end_name: str) -> float:
    return float(_find_speech_frames(batch, front_end_name).data.sum())


def _find_speech_frames(batch: Batch, front_end_name: str) -> Ragged:
    front_end = batch.context.get_spectral_front_end(front_end_name)
    return batch.get_or_compute_shared(
        ("loud", front_end_name),
        lambda recordings: find_high_energy_segments(
            front_end.compute_log_energy(recordings.get_static_features(front_end_name))
        ),
    )


def _train_pass(
    batch: Batch,
    settings: NetworkSettings,
    plan: TrainingPlan,
    steps: Ints,
    validation_mask: Bools,
    job: tuple[int, Floats, Arrays],
) -> tuple[Arrays, dict[str, float]]:
    """Train the network in `job` for `steps`. Return its weights and optimizer state, and the mean losses."""
    network_index, band_centers_hz, state = job
    validation_mask = validation_mask & ~validation_mask.all()  # a partition may consist of one long recording
    sampler = _make_sampler(batch, settings.front_end_names[network_index], band_centers_hz, plan)
    sampler = replace(sampler, recording_mask=~validation_mask, warp_factors=settings.warps)
    rng = np.random.default_rng([settings.seed, network_index, steps[0]])
    state = {name: array.copy() for name, array in state.items()}  # a retried task must start from the same state
    if state:
        network = Network.from_arrays(state)
    else:
        state_count = plan.pdf_labels.max(initial=OTHER_STATE) + 1
        network = Network.create_random(
            len(band_centers_hz), settings.width, state_count, plan.make_branches(settings), rng, settings.depth
        )
    optimizer_state, losses = select_by_prefix(state, "memory/"), []
    for step in steps.tolist():
        branches = plan.make_branches(settings, step / plan.step_count)
        loss, gradients = network.compute_gradients(
            sampler.sample_minibatch(plan.minibatch_size, plan.crop_frame_count, rng), branches
        )
        update_weights(network.weights, gradients, optimizer_state, step, plan.step_count)
        losses.append(loss)
    mean_losses = {"loss": float(np.mean(losses))}
    if validation_mask.any():
        mean_losses["validation_loss"] = _compute_validation_loss(
            network, replace(sampler, recording_mask=validation_mask), plan, branches
        )
    return network.to_arrays() | add_key_prefix("memory/", optimizer_state), mean_losses


def _compute_validation_loss(
    network: Network, sampler: MinibatchSampler, plan: TrainingPlan, branches: dict[str, Branch]
) -> float:
    """Return the mean loss on fixed-seed minibatches, perturbed as in training so that the losses are comparable."""
    rng = np.random.default_rng(0)
    minibatches = (
        sampler.sample_minibatch(plan.minibatch_size, plan.crop_frame_count, rng) for _ in range(VALIDATION_MINIBATCHES)
    )
    return float(np.mean([network.compute_loss(minibatch, branches) for minibatch in minibatches]))


def _make_sampler(batch: Batch, front_end_name: str, band_centers_hz: Floats, plan: TrainingPlan) -> MinibatchSampler:
    """Return a sampler over the original recordings of `batch`.

    Stored augmented copies are excluded: combined with online perturbation, they make a network this small underfit.
    """

    def quantize_features(recordings: Batch) -> Ragged:
        log_powers = recordings.get_static_features(front_end_name)
        return log_powers.with_data(quantize_log_powers(log_powers.data))

    if plan.has_transcripts:
        state_labels = batch.alignment.transition_ids.with_data(plan.pdf_labels[batch.alignment.pdf_ids])
    else:
        speech_mask = _find_speech_frames(batch, front_end_name)
        state_labels = speech_mask.with_data(np.where(speech_mask.data, OTHER_STATE, SILENCE_STATE))
    return MinibatchSampler(
        batch.get_or_compute_shared(("log steps", front_end_name), quantize_features).data,
        state_labels,
        np.array([plan.speaker_labels[speaker] for speaker in batch.speakers]),
        np.array([plan.phrase_labels.get(phrase, IGNORED_LABEL) for phrase in batch.phrases]),
        band_centers_hz,
    )
