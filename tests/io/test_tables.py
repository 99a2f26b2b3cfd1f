import errno
import gzip
import os
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.core.errors import SaysoError
from sayso.io.atomic import remove_partial_files, write_atomically, write_text
from sayso.io.lexicon import Lexicon, fold_text, open_stored_lexicon, read_lexicon, write_lexicon
from sayso.io.tables import read_symbols, read_table, write_symbols, write_table

CANONICAL_TEXT = "1_2 a b\n13_1 /été 2/c:d.wav\nسلام 你好\n"
EXPECTED_TABLE = {"1_2": "a b", "13_1": "/été 2/c:d.wav", "سلام": "你好"}


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL_TEXT,
        CANONICAL_TEXT.replace("\n", "\r\n"),
        CANONICAL_TEXT.replace("\n", "\r"),
        "\ufeff" + CANONICAL_TEXT.replace("\n", "\n\ufeff"),
        CANONICAL_TEXT.replace("_2 ", "_2\t").replace("_1 ", "_1   \t"),
        "\n \n" + CANONICAL_TEXT.replace("\n", " \n\n  "),
        CANONICAL_TEXT.rstrip(),
        CANONICAL_TEXT.replace("a b", "a\r b").replace("_1 ", "_1\r\t").replace("\n", "\r\r\n"),
    ],
)
def test_read_table_normalizes_line_endings_bom_and_whitespace(tmp_path, text):
    (tmp_path / "t").write_bytes(text.encode())
    assert read_table(tmp_path / "t") == EXPECTED_TABLE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1\n\nb 2\na 3\n", r"t:4: the id 'a' is repeated from line 1"),
        (b"a 1\nb 2\rc 3\n", "t:2: a carriage return"),
        (b"\n \n", "t: the table is empty"),
        (b"\xef\xbb\xbfa 1\n\xe9 2\n", "t:2: this is not UTF-8"),
        ("a 1\n".encode("utf-16-le"), "t:1: this is not UTF-8"),
    ],
)
def test_read_table_rejects_invalid_table_with_line_number(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(SaysoError, match=message):
        read_table(tmp_path / "t")


def test_table_is_written_in_c_order_and_pickles_with_line_numbers(tmp_path):
    write_table(tmp_path / "t", {"é": "1", "a": "", "1_2": "x", "B": "2", "13_1": "y"})
    assert (tmp_path / "t").read_text() == "13_1 y\n1_2 x\nB 2\na\né 1\n"
    assert pickle.loads(pickle.dumps(read_table(tmp_path / "t"))).where("B") == f"{tmp_path}/t:3"


@pytest.mark.parametrize("table", [{"a b": "1"}, {"": "1"}, {"a": "1\nb rm -r x |"}])
def test_write_table_rejects_invalid_id_and_newline_injection(tmp_path, table):
    with pytest.raises(
        SaysoError,
        match=r"table id must be non-empty and contain no whitespace|table value of 'a' must be a single line",
    ):
        write_table(tmp_path / "t", table)


def test_read_table_decompresses_gzip(tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(CANONICAL_TEXT.encode()))
    assert read_table(tmp_path / "t.gz") == EXPECTED_TABLE


def test_symbol_table_round_trips_and_rejects_invalid_ids(tmp_path):
    write_symbols(tmp_path / "s", {"sil": 1, "a": 10, "<eps>": 0, "b": 2})
    assert (tmp_path / "s").read_text() == "<eps> 0\nsil 1\nb 2\na 10\n"
    assert read_symbols(tmp_path / "s")["a"] == 10
    for text, message in [("a 1\nb x\n", "s:2: expected"), ("a 1\nb 1\n", "s:2: 'b' has the same id")]:
        (tmp_path / "s").write_text(text)
        with pytest.raises(SaysoError, match=message):
            read_symbols(tmp_path / "s")


@pytest.mark.parametrize("convert_case", [str.lower, str.upper])
def test_resolve_text_ignores_case_and_punctuation(convert_case):
    lexicon = Lexicon({convert_case(word): [("x",)] for word in ["my", "voice", "is", "password", "it's", "été"]})
    assert lexicon.resolve_text("My voice is my password.") == convert_case("my voice is my password")
    assert lexicon.resolve_text("“It’s” - e\u0301te\u0301!") == convert_case("it's été")


def test_resolve_text_prefers_exact_match_and_lists_missing_words():
    lexicon = Lexicon({word: [("x",)] for word in ["US", "us", "a.", "a", "<unk>"]})
    assert lexicon.resolve_text("US us US, A. A <UNK>") == "US us US a. a <unk>"
    assert lexicon.find_missing_words("us them a thm them") == ["them", "thm"]
    with pytest.raises(SaysoError, match="'them', 'thm'"):
        lexicon.resolve_text("us them thm")


def test_fold_text_lowercases_and_strips_punctuation():
    assert fold_text(" OK,  Google — it's ME! ") == "ok google it's me"
    assert fold_text("صدای من، 你好。") == "صدای من 你好"


def test_read_lexicon_parses_variants_and_rejects_missing_phones(tmp_path):
    (tmp_path / "lexicon.txt").write_text(";;; notes\nread(2)\tr eh d # past\nread r iy d\nread 0.5 r iy d\na ah\n")
    lexicon = read_lexicon(tmp_path)
    assert lexicon.pronunciations == {"a": [("ah",)], "read": [("r", "eh", "d"), ("r", "iy", "d")]}
    write_lexicon(tmp_path / "copy", lexicon)
    assert (tmp_path / "copy").read_text() == "a ah\nread r eh d\nread r iy d\n"
    (tmp_path / "bad").write_text("a ah\nb\n")
    with pytest.raises(SaysoError, match="bad:2: 'b' has no phones"):
        read_lexicon(tmp_path / "bad")


def test_failed_atomic_write_preserves_file_and_reports_its_path(tmp_path):
    write_text(tmp_path / "new/f", "old")
    with pytest.raises(OSError) as exc_info, write_atomically(tmp_path / "new/f") as stream:
        stream.write(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert exc_info.value.filename == str(tmp_path / "new/f")
    assert [path.read_text() for path in (tmp_path / "new").iterdir()] == ["old"]


def test_remove_partial_files_deletes_only_temporary_files(tmp_path):
    write_text(tmp_path / "a/.hidden", "x")
    writer = write_atomically(tmp_path / "a/f")
    stream = writer.__enter__()
    assert len(os.listdir(tmp_path / "a")) == 2
    remove_partial_files(tmp_path)
    assert os.listdir(tmp_path / "a") == [".hidden"]
    stream.close()


def test_write_replaces_a_symbolic_link_and_not_its_target(tmp_path):
    (tmp_path / "target").write_text("target")
    (tmp_path / "link").symlink_to("target")
    write_text(tmp_path / "link", "replacement")
    assert (tmp_path / "target").read_text() == "target"
    assert (tmp_path / "link").read_text() == "replacement"


WORDS = st.text("aAbéÉe\u0301İißΣς'’.!-_1声", min_size=1, max_size=4)


@given(st.lists(WORDS, min_size=1, max_size=30), st.lists(WORDS, max_size=5))
def test_stored_lexicon_matches_in_memory_lexicon(tmp_path_factory, words, query_words):
    in_memory, path = (
        Lexicon({word: [("x",), ("y", word)] for word in words}),
        tmp_path_factory.getbasetemp() / "lexicon",
    )
    write_lexicon(path, in_memory)
    stored = open_stored_lexicon(path)
    assert dict(stored.pronunciations) == in_memory.pronunciations
    for word in [*query_words, *map(str.upper, words), *(f"{word.lower()}," for word in words)]:
        assert stored.find_missing_words(word) == in_memory.find_missing_words(word)
        assert in_memory.find_missing_words(word) or stored.resolve_text(word) == in_memory.resolve_text(word)


def test_stored_lexicon_lookup_reads_few_lines(tmp_path, monkeypatch):
    write_lexicon(tmp_path / "lexicon", Lexicon({f"W{index}": [("x",)] for index in range(100_000)}))
    stored, read_offsets = open_stored_lexicon(tmp_path / "lexicon"), []
    get_line = stored.pronunciations._get_line
    monkeypatch.setattr(
        stored.pronunciations, "_get_line", lambda offset: read_offsets.append(offset) or get_line(offset)
    )
    assert stored.resolve_text("w54321.") == "W54321" and 0 < len(read_offsets) < 2000
