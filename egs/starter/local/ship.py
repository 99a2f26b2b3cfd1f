#!/usr/bin/env python3
"""Compress exported bundles in place, to one byte per weight. With --store, also install them as the starters."""

import re
import shutil
from pathlib import Path

from sayso.bundle.manifest import Manifest
from sayso.bundle.starters import STARTERS_DIRECTORY, find_starter_file
from sayso.core.script import Parser, run_main
from sayso.io.atomic import write_atomically
from sayso.io.kaldi.archive import read_records, write_records
from sayso.system.files import MANIFEST_FILE

MIN_COMPRESSED_ELEMENTS = 20_000  # smaller matrices, such as GMM parameters, are not quantized
# Layers that are unused at inference.
TRAINING_ONLY_KEY_PATTERN = re.compile(r"\d+/(weights|moments)/(phrase|voice_embedding|voice\.centres)")


def compress_archive(archive_path: Path) -> None:
    """Compress the large matrices of `archive_path` in place, and drop the training-only layers.

    An already compressed matrix is copied unchanged, because quantizing it again would alter it.
    """
    content, offset = archive_path.read_bytes(), 0
    with open(archive_path, "rb") as source, write_atomically(archive_path) as stream:
        for key, array in read_records(source, str(archive_path), "any"):
            record = content[offset : (offset := source.tell())]
            if TRAINING_ONLY_KEY_PATTERN.match(key):
                continue
            if array.ndim == 2 and array.size >= MIN_COMPRESSED_ELEMENTS and len(record) > array.nbytes:
                write_records(stream, [(key, array)], text=False, compress=True)
            else:
                stream.write(record)


def install_starter(bundle_directory: Path, manifest: Manifest, starter_directory: Path) -> None:
    """Copy the bundle to `starter_directory`.

    The embedding model, which users download, and files that an earlier starter already contains are omitted.
    """
    new_files = [name for name, checksum in manifest.files.items() if not find_starter_file(name, checksum)]
    for name in (MANIFEST_FILE, *(name for name in new_files if not name.endswith((".onnx", ".yaml")))):
        with write_atomically(starter_directory / name) as stream:
            stream.write((bundle_directory / name).read_bytes())


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("bundles", nargs="+", type=Path, metavar="BUNDLE")
    parser.add_switch("--store", "replace all starters with these bundles, each named after its directory")
    args = parser.parse_args()
    settings_by_bundle = {
        bundle_directory: Manifest.read_file(bundle_directory).settings for bundle_directory in args.bundles
    }
    if args.store:
        shutil.rmtree(STARTERS_DIRECTORY, ignore_errors=True)
    for bundle_directory, settings in settings_by_bundle.items():
        for archive_path in bundle_directory.glob("scorers/*.ark"):
            compress_archive(archive_path)
        (manifest := Manifest.from_files(bundle_directory, settings)).write_file(bundle_directory)
        if args.store:
            install_starter(bundle_directory, manifest, STARTERS_DIRECTORY / bundle_directory.name)


if __name__ == "__main__":
    run_main(main)
