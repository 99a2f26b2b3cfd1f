"""The files of a trained system, in an experiment directory or a bundle. HMM files use Kaldi's formats."""

from pathlib import Path

import numpy as np

from sayso.core.arrays import Arrays
from sayso.core.errors import SaysoError
from sayso.core.paths import path_exists
from sayso.io.kaldi.archive import read_arrays
from sayso.io.kaldi.model import GmmArrays, KaldiModel, read_model, write_gmm, write_model, write_tree
from sayso.io.lexicon import open_stored_lexicon, read_lexicon, write_lexicon
from sayso.io.tables import read_symbols, write_symbols
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.hmm.model import Hmm
from sayso.models.hmm.transitions import TransitionModel
from sayso.scorers.batch import ScorerContext
from sayso.system.settings import SystemSettings

HMM_FILES = ("final.mdl", "tree", "phones.txt", "words.txt", "lexicon.txt")
UBM_FILE = "final.dubm"  # the first scorer's GMM, for Kaldi's programs
FUSION_FILE, THRESHOLDS_FILE = "fusion.ark", "thresholds.ark"
MISMATCH_DETECTOR_FILE = "guard.ark"
DECISIONS_FILE = "decisions.json"  # counts of the verifier's errors on dev, by simulated channel
# Written by stage 5.
FUSION_STAGE_FILES = (FUSION_FILE, THRESHOLDS_FILE, MISMATCH_DETECTOR_FILE, DECISIONS_FILE)
FUSION_SELECTION_FILE = "fusion.json"  # cross-validation candidates and the selected one
MANIFEST_FILE = "bundle.json"
EPSILON = "<eps>"


def get_scorer_path(directory: Path, scorer_name: str) -> Path:
    return directory / "scorers" / f"{scorer_name}.ark"


def get_cohort_path(directory: Path, scorer_name: str) -> Path:
    return directory / "scorers" / f"{scorer_name}.cohort.ark"


def list_trained_files(directory: Path, settings: SystemSettings) -> list[Path]:
    """Return the paths of the stage 2 outputs in `directory` that enrollment and scoring require."""
    return [
        *(directory / name for name in HMM_FILES if settings.hmm),
        *(get_scorer_path(directory, name) for name in settings.scorers),
        *(get_cohort_path(directory, name) for name, spec in settings.scorers.items() if spec.norm),
    ]


def read_finite_arrays(path: Path) -> Arrays:
    """Return the arrays of the archive `path`. Raise SaysoError if any contains NaN or infinity."""
    arrays = read_arrays(path)
    _validate_finite(path, arrays)
    return arrays


def _validate_finite(path: Path, arrays: Arrays) -> None:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise SaysoError(f"{path}: array '{name}' holds NaN or infinity. Copy the file again, or train again.")


def load_context(directory: Path, settings: SystemSettings, lexicon_path: Path | None = None) -> ScorerContext:
    """Return the scorer context of the system in `directory`, including its HMM if `settings` has one."""
    sample_rate = settings.audio.effective_sample_rate
    if settings.hmm is None:
        return ScorerContext(settings.features, sample_rate=sample_rate)
    hmm, front_end = load_hmm(directory, lexicon_path), settings.spectral_front_ends[settings.hmm.features]
    if hmm.gmms.dimension != front_end.dimension:
        raise SaysoError(
            f"{directory / 'final.mdl'}: the model has {hmm.gmms.dimension} dimensions, but front end "
            f"'{settings.hmm.features}' has {front_end.dimension}. Use the feature settings that it was trained with."
        )
    return ScorerContext(settings.features, hmm, settings.hmm.features, sample_rate, beam=settings.hmm.beam)


def load_hmm(directory: Path, lexicon_path: Path | None = None) -> Hmm:
    """Return the monophone HMM in `directory`. `lexicon_path`, if given, replaces its lexicon.txt."""
    model = read_model(directory / "final.mdl")
    topology_probs = [prob for states in model.topology.values() for state in states for _, prob in state.arcs]
    _validate_finite(directory / "final.mdl", {"<Topology>": np.array(topology_probs), "<LogProbs>": model.log_probs})
    phone_ids = {
        name: phone_id
        for name, phone_id in read_symbols(directory / "phones.txt").items()
        if phone_id in model.topology
    }
    weights, means, variances = (np.concatenate(parameters) for parameters in zip(*model.gmms))
    gmms = DiagGmmSet(weights, means, variances, np.array([len(gmm.weights) for gmm in model.gmms]))
    transitions = TransitionModel(model.topology, model.triples, model.log_probs)
    if len(transitions.triples) != sum(map(len, model.topology.values())):
        raise SaysoError(f"{directory / 'final.mdl'}: the model has context-dependent states. Use a monophone model.")
    # An experiment's lexicon may have been edited and be unsorted, so only a bundle's is opened as stored.
    if lexicon_path is None and path_exists(directory / MANIFEST_FILE):
        return Hmm(transitions, gmms, phone_ids, open_stored_lexicon(directory / "lexicon.txt"))
    return Hmm(transitions, gmms, phone_ids, read_lexicon(lexicon_path or directory / "lexicon.txt"))


def save_hmm(directory: Path, hmm: Hmm) -> None:
    """Write the HMM_FILES of `hmm` to `directory`."""
    write_model(directory / "final.mdl", build_kaldi_model(hmm.transitions, hmm.gmms))
    write_tree(directory / "tree", {phone: hmm.transitions.get_phone_pdfs(phone) for phone in hmm.transitions.topology})
    write_symbols(directory / "phones.txt", {EPSILON: 0, **hmm.phone_ids})
    write_symbols(
        directory / "words.txt",
        {word: word_id for word_id, word in enumerate([EPSILON, *sorted(hmm.lexicon.pronunciations)])},
    )
    write_lexicon(directory / "lexicon.txt", hmm.lexicon)


def save_ubm(path: Path, ubm: DiagGmmSet, binary: bool = True) -> None:
    write_gmm(path, GmmArrays(ubm.weights, ubm.means, ubm.variances), binary)


def build_kaldi_model(transitions: TransitionModel, gmms: DiagGmmSet) -> KaldiModel:
    gaussian_slices = map(gmms.get_gaussian_slice, range(len(gmms.gaussian_counts)))
    gmm_arrays = [GmmArrays(gmms.weights[rows], gmms.means[rows], gmms.variances[rows]) for rows in gaussian_slices]
    return KaldiModel(transitions.topology, transitions.triples, transitions.log_probs, gmm_arrays)
