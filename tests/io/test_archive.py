import errno
import os
import struct
import subprocess
import sys

import kaldi_native_io as native
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sayso.core.arrays import Ragged
from sayso.core.errors import SaysoError
from sayso.io.kaldi.archive import (
    RecordBatch,
    read_archive,
    read_arrays,
    read_entries,
    read_script,
    write_archive,
    write_arrays,
)
from sayso.io.kaldi.specifiers import copy_records

RNG = np.random.default_rng(0)
MATRICES = {
    key: RNG.normal(3, 9, (row_count, 5)).astype(np.float32) for key, row_count in [("a", 40), ("é你", 1), ("c", 12)]
}
VECTORS = {"a": MATRICES["a"][0], "b": np.zeros(0, np.float32), "c": np.float32([1e-30])}
INT_VECTORS = {"a": np.int32([5, -1, 2**31 - 1]), "b": np.zeros(0, np.int32), "c": np.int32([10])}
DOUBLE_MATRICES = {key: matrix.astype(np.float64) / 3 for key, matrix in MATRICES.items()}
RECORD_TYPES = [
    (MATRICES, "FloatMatrix"),
    (VECTORS, "FloatVector"),
    (INT_VECTORS, "Int32Vector"),
    (DOUBLE_MATRICES, "DoubleMatrix"),
]


def assert_records_equal(actual, expected, tolerance=0):
    actual = [(key, np.array(array)) for key, array in actual]
    assert [key for key, _ in actual] == list(expected)
    for key, array in actual:
        assert array.shape == expected[key].shape
        assert_allclose(array, expected[key], rtol=0, atol=tolerance)


def run_python(code, cwd, **env):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **env}
    return subprocess.run([sys.executable, "-c", code], cwd=cwd, env=env, capture_output=True, text=True, check=True)


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(("items", "native_type"), RECORD_TYPES)
def test_archive_round_trips_with_kaldi_native_io(tmp_path, monkeypatch, items, native_type, text):
    monkeypatch.chdir(tmp_path)
    write_archive("sayso é:1/x.ark", items.items(), "sayso.scp", text=text)
    monkeypatch.chdir("/")
    with getattr(native, f"Sequential{native_type}Reader")(f"scp:{tmp_path}/sayso.scp") as reader:
        assert_records_equal(reader, items)
    with getattr(native, f"{native_type}Writer")(f"ark,scp{',t' * text}:{tmp_path}/x.ark,{tmp_path}/x.scp") as writer:
        for key, array in items.items():
            writer.write(key, array.tolist() if items is INT_VECTORS else array)
    assert_records_equal(read_archive(tmp_path / "x.ark", "any"), items, 1e-5 * text)
    assert_records_equal(read_script(tmp_path / "x.scp", "any"), items, 1e-5 * text)
    if not text:
        assert (tmp_path / "x.ark").read_bytes() == (tmp_path / "sayso é:1/x.ark").read_bytes()


def test_unmodified_kaldi_io_reads_written_archives(tmp_path):
    for name, items in [("mat", MATRICES), ("vec_flt", VECTORS), ("vec_int", INT_VECTORS)]:
        write_archive(tmp_path / f"{name}.ark", items.items(), tmp_path / f"{name}.scp")
    write_archive(tmp_path / "text.ark.gz", MATRICES.items(), text=True)
    calls = [
        "mat_scp('{}/mat.scp')",
        "vec_flt_scp('{}/vec_flt.scp')",
        "vec_int_ark('{}/vec_int.ark')",
        "mat_ark('{}/text.ark.gz')",
    ]
    code = "".join(f"print([a.tolist() for _, a in kaldi_io.read_{call.format(tmp_path)}])\n" for call in calls)
    expected = [
        str([array.tolist() for array in items.values()]) for items in (MATRICES, VECTORS, INT_VECTORS, MATRICES)
    ]
    assert run_python("import kaldi_io\n" + code, cwd="/").stdout.splitlines() == expected


def test_kaldi_io_import_has_no_side_effects(tmp_path):
    code = """
import os, sys, numpy
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("a process was started"))
os.environ.pop("KALDI_ROOT", None)
before = dict(os.environ), os.popen
from sayso.io.kaldi.archive import read_archive, write_archive
write_archive("x.ark", [("a", numpy.ones(1))])
list(read_archive("x.ark"))
print("kaldi_io" in sys.modules, before == (dict(os.environ), os.popen))
"""
    process = run_python(code, tmp_path)
    assert (process.stdout, process.stderr) == ("True True\n", "")


@pytest.mark.parametrize(
    ("method", "token"), [("kSpeechFeature", b"CM "), ("kTwoByteAuto", b"CM2"), ("kOneByteAuto", b"CM3")]
)
def test_read_archive_decodes_every_compressed_format(tmp_path, method, token):
    with native.CompressedMatrixWriter(f"ark:{tmp_path}/x.ark") as writer:
        for key, matrix in MATRICES.items():
            writer.write(key, matrix, getattr(native.CompressionMethod, method))
    assert token in (tmp_path / "x.ark").read_bytes()[:8]
    with native.SequentialFloatMatrixReader(f"ark:{tmp_path}/x.ark") as reader:
        assert_records_equal(read_archive(tmp_path / "x.ark"), {key: matrix.copy() for key, matrix in reader}, 2e-5)


def test_compression_is_readable_by_kaldi_and_matches_its_error(tmp_path, kaldi):
    items = MATRICES | {"flat": np.full((20, 2), 7, np.float32), "empty": np.zeros((0, 5), np.float32)}
    write_archive(tmp_path / "sayso.ark", items.items(), compress=True)
    write_archive(tmp_path / "plain.ark", MATRICES.items())
    kaldi("copy-feats ark:sayso.ark ark:decoded.ark; copy-feats --compress=true ark:plain.ark ark:kaldi.ark", tmp_path)
    decoded, reference = dict(read_archive(tmp_path / "decoded.ark")), dict(read_archive(tmp_path / "kaldi.ark"))
    assert_records_equal(read_archive(tmp_path / "sayso.ark"), decoded, 2e-5)
    assert_allclose(decoded["flat"], 7, atol=1e-4)
    assert decoded["empty"].size == 0
    for key, matrix in MATRICES.items():
        assert np.std(decoded[key] - matrix) < 1.1 * np.std(reference[key] - matrix) + 1e-4


def test_read_script_supports_ranges_tabs_and_commands(tmp_path, kaldi):
    [offset, *_] = write_archive(tmp_path / "a b.ark", MATRICES.items())
    location = f"{tmp_path}/a b.ark:{offset}"
    lines = [f"r\t{location}[2:9]", f"s {location}[0:0,1:3]", f"t {location}[:,4:4]", f"u {location}[38:41]"]
    (tmp_path / "x.scp").write_text(
        "\n".join([*lines, f"v tail -c +{offset + 1} '{tmp_path}/a b.ark' | head -c 815 |\n"])
    )
    kaldi("copy-feats scp:x.scp ark:kaldi.ark", tmp_path)
    assert_records_equal(read_script(tmp_path / "x.scp"), dict(read_archive(tmp_path / "kaldi.ark")))


def test_range_bounds_are_inclusive(tmp_path):
    [offset, *_] = write_archive(tmp_path / "x.ark", MATRICES.items())
    [selected_rows] = read_entries([f"{tmp_path}/x.ark:{offset}[2:9]"])
    assert_array_equal(selected_rows, MATRICES["a"][2:10])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("missing.ark:2", "missing.ark: no such file"),
        ("x.ark:99999", "truncated"),
        ("x.ark:999999999999999999", "x.ark"),
        ("x.ark:2[0:50]", "is invalid for a 40 by 5 matrix"),
        ("x.ark:2[0:1,0:5]", "is invalid"),
        ("x.ark:2[3:2]", "is invalid"),
        ("echo command failed >&2; exit 3 |", "status 3: command failed"),
        ("tail -c +3 x.ark; exit 4 |", "status 4"),
    ],
)
def test_read_script_raises_on_invalid_entry(tmp_path, monkeypatch, entry, message):
    monkeypatch.chdir(tmp_path)
    write_archive("x.ark", MATRICES.items())
    (tmp_path / "x.scp").write_text(f"a x.ark:2\nb {entry}\n")
    with pytest.raises(SaysoError, match=f"x.scp:2: .*{message}"):
        list(read_script("x.scp"))


def test_archive_path_is_never_executed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_archive("touch executed |", VECTORS.items())
    assert_records_equal(read_archive("touch executed |"), VECTORS)
    assert os.listdir() == ["touch executed |"]


@pytest.mark.parametrize(
    ("items", "record_type", "message"),
    [
        (VECTORS, "matrix", "record 'a': expected a matrix, got a vector of 5 floats"),
        (MATRICES, "vector", "expected a float vector, got a 40 by 5 matrix"),
        (INT_VECTORS, "float", "vector of 3 integers"),
        (VECTORS, "int", "expected an integer vector"),
        ({"u": np.float32([[0, 1], [np.nan, 1]])}, "matrix", "record 'u' contains NaN or infinity at row 1"),
    ],
)
@pytest.mark.parametrize("text", [False, True])
def test_read_archive_rejects_unexpected_record_type(tmp_path, items, record_type, message, text):
    write_archive(tmp_path / "x.ark", items.items(), text=text)
    with pytest.raises(SaysoError, match=message):
        list(read_archive(tmp_path / "x.ark", record_type))


def test_read_archive_rejects_header_larger_than_file(tmp_path):
    (tmp_path / "x.ark").write_bytes(b"a \0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1) + bytes(8))
    with pytest.raises(SaysoError, match=r"record 'a': truncated data: .* after 8\."):
        list(read_archive(tmp_path / "x.ark"))


def test_read_entries_reopens_files_beyond_cache_limit(tmp_path):
    for index in range(150):
        write_archive(tmp_path / f"{index}.ark", [("a", np.int32([index]))])
    locations = [f"{tmp_path}/{index}.ark:2" for index in range(150)] * 2
    assert [vector[0] for vector in read_entries(locations, "int")] == list(range(150)) * 2


def test_failed_write_preserves_previous_archive_and_script(tmp_path):
    write_archive(tmp_path / "x.ark", VECTORS.items(), tmp_path / "x.scp")
    with pytest.raises(SaysoError, match="no whitespace, got 'b c'"):
        write_archive(tmp_path / "x.ark", [("a", np.ones(9)), ("b c", np.ones(1))], tmp_path / "x.scp")
    assert_records_equal(read_script(tmp_path / "x.scp"), VECTORS)


def test_write_arrays_accepts_any_string_as_name(tmp_path):
    arrays = {
        "my voice/é\n%20": DOUBLE_MATRICES["a"],
        "": INT_VECTORS["a"],
        "%": np.float32([-np.inf]),
        "empty vector": VECTORS["b"],
    }
    write_arrays(tmp_path / "x.ark", arrays)
    actual = read_arrays(tmp_path / "x.ark")
    assert_records_equal(actual.items(), arrays)
    assert [array.dtype for array in actual.values()] == [array.dtype for array in arrays.values()]
    with pytest.raises(SaysoError, match="'means' is missing"):
        actual["means"]


@pytest.mark.parametrize("options", [{}, {"text": True}, {"compress": True}])
@pytest.mark.parametrize(("items", "record_type"), [(MATRICES, "matrix"), (VECTORS, "vector"), (INT_VECTORS, "int")])
def test_copy_and_concatenated_records_write_identical_bytes(tmp_path, monkeypatch, items, record_type, options):
    monkeypatch.chdir(tmp_path)

    def read_outputs():
        return [(tmp_path / name).read_bytes() for name in ("x.ark", "x.scp")]

    write_archive("plain.ark", items.items(), "plain.scp")
    write_archive("x.ark", items.items(), "x.scp", **options)
    expected = read_outputs()
    write_archive("x.ark", [RecordBatch(list(items), Ragged.from_arrays(list(items.values())))], "x.scp", **options)
    assert read_outputs() == expected
    for source in ("ark:plain.ark", "scp:plain.scp"):
        destination = f"ark,scp{',t' * ('text' in options)}:x.ark,x.scp"
        assert copy_records(source, destination, record_type, compress="compress" in options) == len(items)
        assert read_outputs() == expected


def test_read_script_follows_script_order(tmp_path):
    write_archive(tmp_path / "x.ark", MATRICES.items(), tmp_path / "x.scp")
    (tmp_path / "x.scp").write_bytes(b"".join((tmp_path / "x.scp").read_bytes().splitlines(keepends=True)[::-1]))
    assert_records_equal(read_script(tmp_path / "x.scp"), dict(reversed(MATRICES.items())))


def test_read_script_reports_line_of_nan_record(tmp_path):
    items = [(f"u{index}", np.float32([1, np.nan if index == 70 else 2])) for index in range(99)]
    write_archive(tmp_path / "x.ark", items, tmp_path / "x.scp")
    with pytest.raises(SaysoError, match=r"x.scp:71: .* contains NaN"):
        list(read_script(tmp_path / "x.scp", "vector"))


@pytest.mark.parametrize(("key", "message"), [(b"\xe9", "is not UTF-8"), (b"a\x01", "has a control character")])
def test_read_archive_rejects_invalid_key(tmp_path, key, message):
    (tmp_path / "x.ark").write_bytes(key + b" [ 1 ]\n")
    with pytest.raises(SaysoError, match=f"x.ark: not a Kaldi archive.*{message}"):
        list(read_archive(tmp_path / "x.ark"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[0, 1e-44], [1e30, 1e30], [-3e38, 3e38], [1, np.nan], [1e9, 1e9 + 1e-3]])
@pytest.mark.parametrize("row_count", [2, 20])
def test_compression_preserves_extreme_values(tmp_path, values, row_count):
    matrix = np.tile(values, (row_count, 1))
    write_archive(tmp_path / "x.ark", [("a", matrix), ("b", matrix.astype(np.float32))], compress=True)
    for _, actual in read_archive(tmp_path / "x.ark"):
        assert_allclose(actual, matrix, rtol=1e-4, atol=1e-30)


def test_unreadable_script_path_raises_and_preserves_archive(tmp_path, monkeypatch):
    scp_path, original_stat = tmp_path / "x.scp", os.stat
    write_archive(tmp_path / "x.ark", VECTORS.items(), scp_path)

    def stat_or_deny(path, **options):  # chmod would not restrict root
        if path == scp_path:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return original_stat(path, **options)

    monkeypatch.setattr(os, "stat", stat_or_deny)
    with pytest.raises(PermissionError, match=r"x\.scp"):
        write_archive(tmp_path / "x.ark", MATRICES.items(), scp_path)
    assert_records_equal(read_archive(tmp_path / "x.ark"), VECTORS)
