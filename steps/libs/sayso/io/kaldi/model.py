"""Reading and writing of Kaldi's GMM-HMM (final.mdl) and single diagonal GMM (final.dubm) as NumPy arrays."""

from typing import NamedTuple

import numpy as np

from sayso.core.arrays import Floats, Ints
from sayso.io.atomic import PathLike
from sayso.io.kaldi.records import KaldiFormatError
from sayso.io.kaldi.tokens import TokenReader, TokenWriter, open_token_reader, open_token_writer
from sayso.io.kaldi.topology import HmmState, Topology, read_topology, write_topology
from sayso.io.kaldi.tree import read_tree, write_tree

__all__ = [
    "GmmArrays",
    "HmmState",
    "KaldiModel",
    "Topology",
    "read_any_model",
    "read_gmm",
    "read_model",
    "read_tree",
    "write_gmm",
    "write_model",
    "write_tree",
]

_GMM_START_TOKENS = ("<DiagGMM>", "<DiagGMMBegin>")


class GmmArrays(NamedTuple):
    """The parameters of a GMM with diagonal covariances."""

    weights: Floats  # (gaussian_count,)
    means: Floats  # (gaussian_count, dimension)
    variances: Floats


class KaldiModel(NamedTuple):
    """The transition model and the GMMs of a GMM-HMM."""

    topology: Topology
    triples: Ints  # (transition_state_count, 3): phone, state and pdf, sorted
    log_probs: Floats  # (transition_id_count + 1,); transition ids start at 1
    gmms: list[GmmArrays]  # indexed by pdf id


def read_model(path: PathLike) -> KaldiModel:
    """Return the GMM-HMM in the binary or text file `path`."""
    with open_token_reader(path, "a Kaldi GMM-HMM") as reader:
        reader.expect_token("<TransitionModel>")
        return _parse_model(reader)


def read_gmm(path: PathLike) -> GmmArrays:
    """Return the diagonal GMM in the binary or text file `path`."""
    with open_token_reader(path, "a Kaldi diagonal GMM") as reader:
        reader.expect_token(*_GMM_START_TOKENS)
        return _parse_gmm(reader)


def read_any_model(path: PathLike) -> KaldiModel | GmmArrays:
    """Return the GMM-HMM or the diagonal GMM in `path`, according to its first token."""
    with open_token_reader(path, "a Kaldi model") as reader:
        start_token = reader.expect_token("<TransitionModel>", *_GMM_START_TOKENS)
        return _parse_gmm(reader) if start_token in _GMM_START_TOKENS else _parse_model(reader)


def write_model(path: PathLike, model: KaldiModel, binary: bool = True) -> None:
    """Write `model` to `path` atomically, in text format unless `binary`."""
    with open_token_writer(path, binary) as writer:
        writer.write_line("<TransitionModel>")
        write_topology(writer, model.topology)
        writer.write_line("<Triples>", len(model.triples))
        for triple in np.asarray(model.triples).tolist():
            writer.write_line(*triple)
        writer.write_line("</Triples>")
        writer.write_values("<LogProbs>", model.log_probs)
        writer.write_line("</LogProbs>")
        writer.write_line("</TransitionModel>")
        writer.write_line("<DIMENSION>", model.gmms[0].means.shape[1], "<NUMPDFS>", len(model.gmms))
        for gmm in model.gmms:
            _serialize_gmm(writer, gmm)


def write_gmm(path: PathLike, gmm: GmmArrays, binary: bool = True) -> None:
    """Write `gmm` to `path` atomically, in text format unless `binary`."""
    with open_token_writer(path, binary) as writer:
        _serialize_gmm(writer, gmm)


def _parse_model(reader: TokenReader) -> KaldiModel:
    """Return the validated GMM-HMM. `reader` is positioned after <TransitionModel>."""
    topology = read_topology(reader)
    reader.expect_token("<Triples>")
    triples = [(reader.read_int(), reader.read_int(), reader.read_int()) for _ in range(reader.read_count())]
    reader.expect_token("</Triples>")
    reader.expect_token("<LogProbs>")
    log_probs = reader.read_float_array(1)
    for token in ("</LogProbs>", "</TransitionModel>", "<DIMENSION>"):
        reader.expect_token(token)
    dimension = reader.read_count()
    reader.expect_token("<NUMPDFS>")
    gmms = []
    for _ in range(reader.read_count()):
        reader.expect_token(*_GMM_START_TOKENS)
        gmms.append(_parse_gmm(reader))
        if gmms[-1].means.shape[1] != dimension:
            raise KaldiFormatError(f"pdf {len(gmms) - 1} has dimension {gmms[-1].means.shape[1]}, expected {dimension}")
    if {triple[:2] for triple in triples} != {
        (phone, state) for phone in topology for state in range(len(topology[phone]))
    }:
        raise KaldiFormatError("the (phone, state) pairs in <Triples> do not match <Topology>")
    if triples != sorted(set(triples)) or not all(0 <= pdf < len(gmms) for _, _, pdf in triples):
        raise KaldiFormatError(f"<Triples> must be sorted and unique, with pdf ids in the range 0 to {len(gmms) - 1}")
    arc_count = sum(len(topology[phone][state].arcs) for phone, state, _ in triples)
    if len(log_probs) != arc_count + 1:
        raise KaldiFormatError(f"<LogProbs> must have {arc_count + 1} values, got {len(log_probs)}")
    if not (log_probs < 1e-3).all():
        raise KaldiFormatError(f"<LogProbs> values must be <= 0, got {log_probs.max()}")
    return KaldiModel(topology, np.array(triples, np.int32), log_probs, gmms)


def _parse_gmm(reader: TokenReader) -> GmmArrays:
    """Return the validated GMM. `reader` is positioned after one of _GMM_START_TOKENS."""
    if reader.expect_token("<GCONSTS>", "<WEIGHTS>") == "<GCONSTS>":
        reader.read_float_array(1)  # derived from the other parameters; Kaldi also recomputes it
        reader.expect_token("<WEIGHTS>")
    weights = reader.read_float_array(1)
    reader.expect_token("<MEANS_INVVARS>")
    scaled_means = reader.read_float_array(2)
    reader.expect_token("<INV_VARS>")
    precisions = reader.read_float_array(2)
    reader.expect_token("</DiagGMM>", "<DiagGMMEnd>")
    if scaled_means.shape != precisions.shape or len(weights) != len(precisions) or not len(weights):
        raise KaldiFormatError(
            "<WEIGHTS>, <MEANS_INVVARS> and <INV_VARS> must have matching, non-empty shapes, "
            f"got {weights.shape}, {scaled_means.shape} and {precisions.shape}"
        )
    with np.errstate(all="ignore"):
        gmm = GmmArrays(weights, scaled_means / precisions, 1 / precisions)
    for field_name, array in gmm._asdict().items():
        if not np.isfinite(array).all():
            raise KaldiFormatError(f"GMM {field_name} must be finite, got NaN or infinity")
    if weights.min() < 0:
        raise KaldiFormatError(f"GMM weights must be >= 0, got {weights.min()}")
    if gmm.variances.min() <= 0:
        raise KaldiFormatError(f"GMM variances must be > 0, got {gmm.variances.min()}")
    return gmm


def _serialize_gmm(writer: TokenWriter, gmm: GmmArrays) -> None:
    """Append `gmm` to `writer` in Kaldi's parameterization, with inverse variances."""
    weights, means, variances = (np.asarray(array, np.float64) for array in gmm)
    with np.errstate(divide="ignore"):
        gconsts = np.log(weights) - 0.5 * (np.log(2 * np.pi * variances) + means**2 / variances).sum(axis=1)
    writer.write_line("<DiagGMM>")
    writer.write_values("<GCONSTS>", gconsts, "<WEIGHTS>", weights)
    writer.write_values("<MEANS_INVVARS>", means / variances, "<INV_VARS>", 1 / variances)
    writer.write_line("</DiagGMM>")
