"""Download, checksum verification and extraction of a corpus archive."""

import hashlib
import http.client
import logging
import shutil
import tarfile
import urllib.error
import urllib.request
import zlib
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from sayso.core.errors import SaysoError
from sayso.core.paths import path_exists
from sayso.io.atomic import write_atomically
from sayso.io.fingerprints import compute_file_checksum

log = logging.getLogger("sayso")

READ_BLOCK_BYTES = 1 << 20
TIMEOUT_SECONDS = 60


def download_corpus(url: str, sha256: str, output_directory: Path, max_bytes: int) -> None:
    """Download the tar archive at `url`, verify `sha256`, and extract it atomically to `output_directory`.

    `max_bytes` limits both the archive size and the extracted size.
    """
    if path_exists(output_directory) and any(output_directory.iterdir()):
        log.info("Skipping the download: directory %s is not empty. Remove it to download again.", output_directory)
        return
    output_directory = output_directory.resolve()
    archive = output_directory.with_name(f"{output_directory.name}.tar.gz")
    staging_directory = output_directory.with_name(f".{output_directory.name}.unpacking")
    if not path_exists(archive):
        _download_archive(url, sha256, archive, max_bytes)
    elif compute_file_checksum(archive) != sha256.lower():
        raise SaysoError(f"{archive}: SHA-256 mismatch, expected {sha256}. Remove the file to download it again.")
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        _extract_archive(archive, staging_directory, max_bytes)
        staging_directory.replace(output_directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    log.info("Extracted the corpus to %s. The archive %s can be removed.", output_directory, archive)


def _download_archive(url: str, sha256: str, archive: Path, max_bytes: int) -> None:
    """Download `url` atomically to `archive`, checking `sha256` and `max_bytes`."""
    if not url.startswith(("https://", "http://")):
        raise SaysoError(
            f"url must use the http or https scheme, got {url!r}. To use a local archive, copy it to {archive}."
        )
    digest, byte_count = hashlib.sha256(), 0
    try:
        with (
            urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            write_atomically(archive) as file,
            tqdm(desc="Downloading", total=response.length, unit="B", unit_scale=True, disable=None) as progress,
        ):
            while block := response.read(READ_BLOCK_BYTES):
                if (byte_count := byte_count + len(block)) > max_bytes:
                    raise SaysoError(f"{url}: the response exceeds the limit of {max_bytes:,} bytes. Check the URL.")
                digest.update(block)
                file.write(block)
                progress.update(len(block))
            if digest.hexdigest() != sha256.lower():
                raise SaysoError(
                    f"{url}: the {byte_count:,} bytes received have SHA-256 {digest.hexdigest()}, expected {sha256}. "
                    "The download is truncated or is a different file. Retry the download."
                )
    except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
        raise SaysoError(
            f"{url}: download failed ({error}). Retry, or download the archive manually to {archive}."
        ) from error


def _extract_archive(archive: Path, output_directory: Path, max_bytes: int) -> None:
    """Extract regular files into `output_directory`. Reject links and devices; ignore owners and modes."""
    output_directory.mkdir()
    byte_count = 0
    try:
        with tarfile.open(archive, "r|*") as tar:
            for member in tar:
                if member.isdir():
                    continue
                member_path = PurePosixPath(member.name)
                if not member.isfile() or member_path.is_absolute() or ".." in member_path.parts:
                    raise SaysoError(
                        f"{archive}: member {member.name!r} is not a regular file inside the corpus directory. Do not "
                        "use this archive."
                    )
                if (byte_count := byte_count + member.size) > max_bytes:
                    raise SaysoError(
                        f"{archive}: the extracted size exceeds the limit of {max_bytes:,} bytes. Check that it is "
                        "the archive of this corpus."
                    )
                (output_directory / member_path).parent.mkdir(parents=True, exist_ok=True)
                source = tar.extractfile(member)
                assert source is not None  # member is a regular file
                with (output_directory / member_path).open("wb") as file:
                    shutil.copyfileobj(source, file)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise SaysoError(
            f"{archive}: truncated or invalid tar archive ({error}). Remove the file to download it again."
        ) from error
