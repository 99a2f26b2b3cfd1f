"""Per-class weights of a linear fuser, and statistics of the frames assigned to each Gaussian."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sayso.core.arrays import Floats, group_by_name
from sayso.core.errors import SaysoError
from sayso.core.paths import is_file
from sayso.features.vad import detect_speech
from sayso.fusion.model import POOLED_GROUP, Fusion
from sayso.io.kaldi.archive import read_arrays
from sayso.models.gmm.em import iterate_mixture_blocks
from sayso.recipe.storage.checksums import require_trained_fusion, require_trained_system
from sayso.recipe.storage.features import StoredFeatures
from sayso.report.class_weights import GaussianWeights, PhoneWeights
from sayso.scorers.speaker.gmm_classes import GmmClassScorer
from sayso.scorers.speaker.hmm_classes import HmmClassScorer
from sayso.system.files import FUSION_FILE
from sayso.system.trained import System

MAX_FRAMES = 2_000_000  # training frames used for the per-Gaussian statistics
DB_PER_LOG_ENERGY = 10 / np.log(10)  # decibels per unit of natural-log energy
GROUP_NAMES = {0: "women's fuser", 1: "men's fuser", POOLED_GROUP: "pooled fuser"}


def compute_class_weights(system_directory: Path) -> GaussianWeights | PhoneWeights:
    """Return the fuser weights of the system in `system_directory`: per phone for an HMM, per Gaussian for a GMM."""
    if not is_file(system_directory / FUSION_FILE):
        raise SaysoError(f"{system_directory}: no trained fusion found. Pass a directory such as exp/gaussian_fusion.")
    require_trained_system(system_directory)
    require_trained_fusion(system_directory)
    system = System.from_directory(system_directory)
    scorer, *other_scorers = system.scorers.values()
    if other_scorers or system.cohorts or not any(spec.role == "class" for spec in system.score_specs):
        raise SaysoError(
            f"{system_directory}: the system must fuse only the class scores of one scorer. "
            "Use a system such as gaussian_fusion."
        )
    weights = _compute_normalized_weights(
        system_directory, system.load_fusion(read_arrays(system_directory / FUSION_FILE))
    )
    if isinstance(scorer, HmmClassScorer):
        class_indices_by_phone = group_by_name(
            [scorer.get_class_phone(name) for name in scorer.class_names_and_indices[0]]
        )
        pooled_weights = weights[GROUP_NAMES[POOLED_GROUP]]
        return PhoneWeights(
            {phone: pooled_weights[class_indices] for phone, class_indices in class_indices_by_phone.items()}
        )
    assert isinstance(scorer, GmmClassScorer)
    return GaussianWeights(weights, *_compute_gaussian_stats(system_directory, system, scorer))


def _compute_normalized_weights(system_directory: Path, fusion: Fusion) -> dict[str, Floats]:
    """Return the per-class weights of each group's fuser, scaled to a mean absolute value of 1.

    Each weight includes the weight on the sum of the class scores.
    """
    roles, weights_by_group = np.array([role for role in fusion.roles if role != "group"]), {}
    for group, parameters in fusion.parameters_by_group.items():
        if "centre" in parameters:
            raise SaysoError(
                f"{system_directory}: fuser {fusion.fuser_name} has no per-class weights. "
                "Set fusion.fusers to linear_mlp or logistic."
            )
        weights = parameters["weights"][roles == "class"] + parameters["weights"][roles == "voice"].sum()
        weights_by_group[GROUP_NAMES[group]] = weights / np.abs(weights).mean()
    return weights_by_group


def _compute_gaussian_stats(
    system_directory: Path, system: System, scorer: GmmClassScorer
) -> tuple[Floats, Floats, Floats]:
    """Return the frame count, mean energy in dB and silence fraction (eq. 7) of each Gaussian.

    Each training frame is assigned to its highest-scoring Gaussian.
    """
    feature_name = scorer.settings.features
    front_end = system.context.get_spectral_front_end(feature_name)
    if front_end.vad != "none":
        raise SaysoError(
            f"{system_directory}: features.{feature_name}.vad must be none to plot silence fractions, "
            f"got {front_end.vad}. Use a system that retains silence frames."
        )
    totals = np.zeros((3, len(scorer.ubm.weights)))  # rows: frame count, energy sum, silent frame count
    for _, batch in StoredFeatures(system_directory, "train").read_batches(system.context):
        energy = front_end.compute_log_energy(batch.get_static_features(feature_name))
        energy_db = DB_PER_LOG_ENERGY * (energy.data - energy.compute_means()[energy.row_ids])
        is_silent = ~detect_speech(
            batch.get_static_features(feature_name), replace(front_end, vad="two_gaussians")
        ).data
        for _, rows, terms in iterate_mixture_blocks(scorer.ubm, batch.get_features(feature_name).data, None):
            best_gaussians = scorer.ubm.compute_log_densities(terms).argmax(axis=0)
            totals += [
                np.bincount(best_gaussians, frame_weights, totals.shape[1])
                for frame_weights in (None, energy_db[rows], is_silent[rows])
            ]
        if totals[0].sum() >= MAX_FRAMES:
            break
    mean_energy_db, silence_fractions = totals[1:] / np.maximum(totals[0], 1)
    return totals[0], mean_energy_db, silence_fractions
