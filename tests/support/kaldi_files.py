"""Small Kaldi objects and data directories for tests of reading and writing."""

import numpy as np

from sayso.core.paths import is_file
from sayso.io.kaldi.model import GmmArrays, HmmState, KaldiModel

PDFS_BY_PHONE = {1: [0], 2: [1, 2], 4: [3, 4]}


def make_small_model():
    """Return a 3-dimensional GMM-HMM with the phones and pdfs of PDFS_BY_PHONE."""
    rng = np.random.default_rng(0)
    speech_states = (HmmState(0, ((0, 0.75), (1, 0.25))), HmmState(1, ((1, 0.75), (2, 0.25))))
    topology = {1: (HmmState(0, ((0, 0.5), (1, 0.5))),), 2: speech_states, 4: speech_states}
    triples = np.array(
        [(phone, state, pdf) for phone in PDFS_BY_PHONE for state, pdf in enumerate(PDFS_BY_PHONE[phone])]
    )
    gmms = [
        GmmArrays(
            rng.dirichlet(np.ones(gaussian_count)),
            rng.normal(size=(gaussian_count, 3)),
            rng.uniform(0.5, 2, (gaussian_count, 3)),
        )
        for gaussian_count in (1, 2, 3, 1, 2)
    ]
    return KaldiModel(topology, triples, np.log([1, *[0.6, 0.4] * 5]), gmms)


def write_files(directory, files):
    """Write `files` (relative path -> text) under `directory`, and return `directory`."""
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode())
    return directory


def read_files(directory):
    """Return the text of each regular file in `directory`, by name."""
    return {path.name: path.read_bytes().decode() for path in directory.iterdir() if is_file(path)}
