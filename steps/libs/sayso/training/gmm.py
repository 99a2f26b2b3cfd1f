"""GMM training by splitting and EM over the training shards, for a UBM or for one mixture per HMM state."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from sayso.core.arrays import Floats, Ints
from sayso.core.errors import SaysoError
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.gmm.em import GmmStats, accumulate_gmm_stats, compute_mixture_occupancy, estimate_gmms, grow_mixtures
from sayso.scorers.batch import Batch, InputSettings
from sayso.scorers.training_set import TrainingSet

FRAMES_PER_GAUSSIAN = 500  # sample size of a partial pass; each continues from the end of the previous one
MIN_SAMPLE_FRAMES = 64_000
MAX_FRAMES = 10_000_000
FULL_PASS_COUNT = 2  # final passes, which read all selected shards
MAX_GROWTH_PASSES = 9
MIN_OCCUPANCY = 10

type StatsAccumulator = Callable[[Batch, DiagGmmSet, InputSettings], GmmStats]


def train_ubm(
    data: TrainingSet,
    settings: InputSettings,
    gaussian_count: int,
    pass_count: int = 20,
    variance_floor: float = 0.001,
    by_gender: bool = False,
) -> list[DiagGmmSet]:
    """Return one UBM or, with `by_gender`, a female and a male UBM that each have half of `gaussian_count`.

    `variance_floor` is a fraction of the global variance.
    """
    genders = np.array([data.genders.get(speaker, "") for speaker in data.speakers])
    split_by_gender = by_gender and set(genders) == {"f", "m"} and gaussian_count > 1
    ubms = []
    size_by_gender = {"f": gaussian_count // 2, "m": gaussian_count - gaussian_count // 2}
    for gender, mixture_size in (size_by_gender if split_by_gender else {"": gaussian_count}).items():
        shards = [
            gender_shard
            for shard in data.shards
            if len(gender_shard := shard[genders[shard] == gender] if split_by_gender else shard)
        ]
        initial_model = _initialize_from_random_frames(data, shards, settings, mixture_size // 2)
        ubms.append(
            _train_gmms(
                data,
                shards,
                gender,
                _accumulate_unaligned_stats,
                settings,
                initial_model,
                mixture_size,
                pass_count,
                variance_floor,
            )
        )
    return ubms


def train_state_gmms(
    data: TrainingSet,
    settings: InputSettings,
    dimension: int,
    pdf_count: int,
    gaussian_count: int,
    pass_count: int = 12,
    variance_floor: float = 0.01,
) -> DiagGmmSet:
    """Train one GMM per HMM state on the front end in `settings`, using the stored alignment."""
    initial_model = DiagGmmSet.from_mean_variance(np.zeros(dimension), np.ones(dimension), [1] * pdf_count)
    return _train_gmms(
        data,
        data.shards,
        "",
        _accumulate_aligned_stats,
        settings,
        initial_model,
        gaussian_count,
        pass_count,
        variance_floor,
    )


def _train_gmms(
    data: TrainingSet,
    shards: Sequence[Ints],
    checkpoint_name: str,
    accumulate_stats: StatsAccumulator,
    settings: InputSettings,
    model: DiagGmmSet,
    gaussian_count: int,
    pass_count: int,
    relative_floor: float,
) -> DiagGmmSet:
    initial_count, completed_passes = len(model.weights), 0
    floor: Floats | None = None
    if checkpoint := data.load_checkpoint(checkpoint_name):
        completed_passes, arrays = checkpoint
        model, floor = DiagGmmSet.from_arrays(arrays), arrays["floor"]
    growth_passes, shards = min(max(1, pass_count * 3 // 5), MAX_GROWTH_PASSES), data.select_shards(MAX_FRAMES, shards)
    sample_frames = max(MIN_SAMPLE_FRAMES, FRAMES_PER_GAUSSIAN * gaussian_count)
    for pass_index in range(completed_passes, pass_count):
        pass_shards = (
            shards
            if pass_index >= pass_count - FULL_PASS_COUNT
            else _select_pass_shards(data, shards, sample_frames, pass_index)
        )
        stats = data.sum_over_shards(accumulate_stats, model, settings, shards=pass_shards)
        if floor is None:
            floor = _compute_variance_floor(stats, relative_floor, settings)
        occupancy = compute_mixture_occupancy(model, stats)
        model = estimate_gmms(model, stats, floor, MIN_OCCUPANCY)
        if pass_index < pass_count - 1:  # grow geometrically; at full size, replace low-occupancy Gaussians
            target_count = initial_count * (gaussian_count / initial_count) ** min(1, (pass_index + 1) / growth_passes)
            model = grow_mixtures(model, occupancy, round(target_count), pass_index)
        metrics = {"log_likelihood": stats.log_likelihood_per_frame, "gaussians": len(stats.occupancy)}
        data.save_checkpoint(pass_index + 1, {**model.to_arrays(), "floor": floor}, checkpoint_name, **metrics)
    return model


def _select_pass_shards(data: TrainingSet, shards: Sequence[Ints], frame_count: int, pass_index: int) -> Sequence[Ints]:
    """Return the shards for `pass_index`, selected round-robin to cover about `frame_count` frames.

    More are added if needed: the last shard may be so small that most Gaussians would have too few frames.
    """
    default_count = len(data.select_shards(frame_count, shards))
    first_index = pass_index * default_count % len(shards)
    rotated_shards = [*shards[first_index:], *shards[:first_index]]
    return rotated_shards[: max(default_count, len(data.select_shards(frame_count // 4, rotated_shards)))]


def _initialize_from_random_frames(
    data: TrainingSet, shards: Sequence[Ints], settings: InputSettings, gaussian_count: int
) -> DiagGmmSet:
    """Return a GMM whose means are random frames, as in Kaldi. Splitting from one Gaussian gives higher error rates."""
    sample_shards = data.select_shards(4 * MIN_SAMPLE_FRAMES, shards)
    frames = np.vstack(list(data.map(_subsample_frames, settings, 4 * gaussian_count + 500, shards=sample_shards)))
    _check_frame_count(len(frames), settings)
    unique_frames = np.unique(frames, axis=0)  # duplicate means, as from digital silence, would never separate
    gaussian_count = max(1, min(gaussian_count, len(unique_frames) // 4))
    uniform_model = DiagGmmSet.from_mean_variance(
        frames[0], np.maximum(frames.var(axis=0, dtype=np.float64), 1e-6), [gaussian_count]
    )
    return replace(
        uniform_model,
        means=np.random.default_rng(0).choice(unique_frames, gaussian_count, replace=False).astype(np.float64),
    )


def _subsample_frames(batch: Batch, settings: InputSettings, max_count: int) -> Floats:
    frames = batch.get_features(settings.features).data
    return frames[:: 1 + len(frames) // max_count]


def _check_frame_count(frame_count: float, settings: InputSettings) -> None:
    if frame_count < 2 * MIN_OCCUPANCY:
        raise SaysoError(
            f"Front end '{settings.features}' produced {frame_count:.0f} training frames, but at least "
            f"{2 * MIN_OCCUPANCY} are required. Add more speech."
        )


def _compute_variance_floor(stats: GmmStats, relative_floor: float, settings: InputSettings) -> Floats:
    _check_frame_count(frame_count := float(stats.occupancy.sum()), settings)
    variance = stats.second_order.sum(axis=0) / frame_count - (stats.first_order.sum(axis=0) / frame_count) ** 2
    return np.maximum(relative_floor * variance, 1e-6)


def _accumulate_unaligned_stats(batch: Batch, model: DiagGmmSet, settings: InputSettings) -> GmmStats:
    version_stats = [
        accumulate_gmm_stats(model, version.get_features(settings.features).data)
        for version in settings.list_batch_versions(batch)
    ]
    return reduce(GmmStats.__add__, version_stats)


def _accumulate_aligned_stats(batch: Batch, model: DiagGmmSet, settings: InputSettings) -> GmmStats:
    pdf_ids = batch.alignment.pdf_ids
    version_stats = [
        accumulate_gmm_stats(model, version.get_features(settings.features).data, pdf_ids)
        for version in settings.list_batch_versions(batch)
    ]
    return reduce(GmmStats.__add__, version_stats)
