import hashlib
import io
import tarfile

import pytest

from sayso.core.errors import SaysoError
from sayso.corpus.download import download_corpus
from support.server import serve_directory


def write_archive(path, name="./yes/a.wav", size=5, **attributes):
    """Write a tar archive with one member to `path`, and return its SHA-256."""
    with tarfile.open(path, "w:gz") as tar:
        member = tarfile.TarInfo(name)
        member.size = size
        for attribute, value in attributes.items():
            setattr(member, attribute, value)
        tar.addfile(member, io.BytesIO(b"x" * size))
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def archive_url(tmp_path):
    with serve_directory(tmp_path) as base_url:
        yield f"{base_url}/served.tgz"


def test_download_corpus_reuses_existing_directory_and_archive(tmp_path, archive_url):
    digest, output_directory = write_archive(tmp_path / "served.tgz", mode=0o4777), tmp_path / "new" / "corpus"
    download_corpus(archive_url, digest, output_directory, 1000)
    assert (output_directory / "yes" / "a.wav").read_bytes() == b"xxxxx" and not (
        output_directory / "yes" / "a.wav"
    ).stat().st_mode & 0o4111
    (tmp_path / "served.tgz").unlink()
    download_corpus(archive_url, digest, output_directory, 1000)
    output_directory.rename(tmp_path / "moved")
    download_corpus(archive_url, digest, output_directory, 1000)  # extracts the archive from the first download
    assert (output_directory / "yes" / "a.wav").exists()


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ({"name": "../outside"}, "not a regular file"),
        ({"name": "{tmp}/outside"}, "not a regular file"),
        ({"type": tarfile.SYMTYPE, "linkname": "..", "size": 0}, "not a regular file"),
        ({"size": 5000}, "extracted size exceeds the limit"),
    ],
)
def test_download_corpus_rejects_unsafe_archive_without_output(tmp_path, archive_url, member, message):
    name = member.get("name", "a").format(tmp=tmp_path)
    digest = write_archive(tmp_path / "served.tgz", **{**member, "name": name})
    with pytest.raises(SaysoError, match=message):
        download_corpus(archive_url, digest, tmp_path / "corpus", 1000)
    assert {path.name for path in tmp_path.iterdir()} == {"served.tgz", "corpus.tar.gz"}


def test_download_corpus_leaves_no_files_after_failed_download(tmp_path, archive_url):
    with pytest.raises(SaysoError, match="404"):
        download_corpus(archive_url, "0" * 64, tmp_path / "corpus", 1000)
    digest = write_archive(tmp_path / "served.tgz")
    with pytest.raises(SaysoError, match=f"SHA-256 {digest}, expected 000"):
        download_corpus(archive_url, "0" * 64, tmp_path / "corpus", 1000)
    with pytest.raises(SaysoError, match="exceeds the limit of 10 bytes"):
        download_corpus(archive_url, digest, tmp_path / "corpus", 10)
    assert [path.name for path in tmp_path.iterdir()] == ["served.tgz"]
