"""Reading a truncated or corrupt file returns a result or raises SaysoError, with bounded memory."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.core.errors import SaysoError
from sayso.io.audio import read_audio
from sayso.io.kaldi.archive import read_archive, write_archive
from sayso.io.kaldi.model import read_model, read_tree, write_model, write_tree
from sayso.io.lexicon import read_lexicon
from sayso.io.tables import read_symbols, read_table
from sayso.io.trials import read_score_file, read_trials
from support.kaldi_files import PDFS_BY_PHONE, make_small_model

pytestmark = pytest.mark.filterwarnings("error", "ignore::hypothesis.errors.HypothesisWarning")

MODEL = make_small_model()
RNG = np.random.default_rng(0)
ITEMS = [("a", RNG.normal(size=(17, 2))), ("é", np.int32([1, 20])), ("c", np.float32([1, 2])), ("d", np.ones((2, 2)))]
SAMPLES = RNG.uniform(-0.5, 0.5, 40)


def read_records_as_lists(path):
    return [(key, array.tolist()) for key, array in read_archive(path, "any")]


def make_text_writer(text):
    return lambda path: path.write_bytes(text.encode())


def read_model_tree(path):
    return read_tree(path, MODEL.topology)


FILE_FORMATS = {
    "binary.ark": (lambda path: write_archive(path, ITEMS), read_records_as_lists),
    "text.ark": (lambda path: write_archive(path, ITEMS, text=True), read_records_as_lists),
    "compressed.ark": (lambda path: write_archive(path, ITEMS, compress=True), read_records_as_lists),
    "zipped.ark.gz": (lambda path: write_archive(path, ITEMS), read_records_as_lists),
    "binary.mdl": (lambda path: write_model(path, MODEL), read_model),
    "text.mdl": (lambda path: write_model(path, MODEL, binary=False), read_model),
    "binary.tree": (lambda path: write_tree(path, PDFS_BY_PHONE), read_model_tree),
    "text.tree": (lambda path: write_tree(path, PDFS_BY_PHONE, binary=False), read_model_tree),
    "table": (make_text_writer("a x y\né z\n"), read_table),
    "symbols": (make_text_writer("a 1\né 2\n"), read_symbols),
    "lexicon": (make_text_writer("a x y\né z\n"), read_lexicon),
    "trials": (make_text_writer("model test key kind\nm u target TC\né v nontarget IW\n"), read_trials),
    "scores": (make_text_writer("m u 1.5\né v -2e3\n"), read_score_file),
    "short.wav": (lambda path: soundfile.write(path, SAMPLES, 8000), lambda path: read_audio(path, 16000)),
    "float.wav": (lambda path: soundfile.write(path, SAMPLES, 8000, "FLOAT"), read_audio),
    "sound.flac": (lambda path: soundfile.write(path, SAMPLES, 8000), read_audio),
    "sound.nist": (lambda path: soundfile.write(path, SAMPLES, 8000), read_audio),
}
CORRUPTING_PATCHES = [
    b"\xff\xff\xff\x7f",
    b"\xff\xff\xff\xff",
    bytes(4),
    b"\n",
    b" ",
    b"[",
    b"]",
    b"-",
    b"9" * 25,
    b"nan",
    b"\x1c",
]
EDITS = st.lists(
    st.tuples(st.integers(0, 2000), st.sampled_from(CORRUPTING_PATCHES) | st.binary(max_size=3), st.booleans()),
    min_size=1,
    max_size=3,
)


@pytest.mark.parametrize("name", FILE_FORMATS)
def test_reader_handles_corrupt_file_with_bounded_memory(tmp_path, name):
    write_file, read_file = FILE_FORMATS[name]
    path = tmp_path / name
    write_file(path)
    read_file(path)
    original = path.read_bytes()

    @settings(max_examples=100, derandomize=True, database=None, deadline=None)
    @given(EDITS)
    def check_edits(edits):
        content = bytearray(original)
        for offset, patch, overwrite in edits:
            start = offset % len(original)
            content[start : start + (len(patch) if overwrite else 1)] = patch
        path.write_bytes(content)
        tracemalloc.start()
        try:
            with suppress(SaysoError):
                read_file(path)
            assert tracemalloc.get_traced_memory()[1] < 40e6
        finally:
            tracemalloc.stop()

    check_edits()


def iterate_truncations(path, step):
    """Truncate `path` repeatedly, by 1 byte and then by `step` bytes, and yield each resulting size."""
    original = path.read_bytes().rstrip() if path.suffix in (".mdl", ".tree") else path.read_bytes()
    for size in range(len(original) - 1, 0, -step):
        path.write_bytes(original[:size])
        yield size


@pytest.mark.parametrize("name", [name for name in FILE_FORMATS if ".ark" in name])
def test_read_archive_accepts_truncation_only_at_record_boundary(tmp_path, name):
    path = tmp_path / name
    offsets = FILE_FORMATS[name][0](path)
    record_offsets = [offset - len(f"{key} ".encode()) for (key, _), offset in zip(ITEMS, offsets)]
    record_count_by_size = {start: count for count, start in enumerate(record_offsets) if not name.endswith(".gz")}
    if name == "text.ark":  # a closing bracket terminates a record without a newline
        record_count_by_size |= {record_offsets[1] - 1: 1, record_offsets[3] - 1: 3, path.stat().st_size - 1: 4}
    original = read_records_as_lists(path)
    for size in iterate_truncations(path, 1):
        if size in record_count_by_size:
            assert read_records_as_lists(path) == original[: record_count_by_size[size]]
        else:
            with pytest.raises(SaysoError, match=name):
                read_records_as_lists(path)


@pytest.mark.parametrize(
    "name", [name for name in FILE_FORMATS if name.endswith((".mdl", ".tree", ".wav", ".flac", ".nist"))]
)
def test_reader_rejects_truncated_model_or_recording(tmp_path, name):
    write_file, read_file = FILE_FORMATS[name]
    write_file(tmp_path / name)
    for _ in iterate_truncations(tmp_path / name, 5):
        with pytest.raises(SaysoError, match=name):
            read_file(tmp_path / name)
