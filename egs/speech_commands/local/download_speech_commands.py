#!/usr/bin/env python3
"""Download Speech Commands v0.02 (2.4 GB; Pete Warden, Google; CC BY 4.0) and unpack it."""

from pathlib import Path

from sayso.local import Parser, download_corpus, run_main

URL = "https://storage.googleapis.com/download.tensorflow.org/data/speech_commands_v0.02.tar.gz"
SHA256 = "af14739ee7dc311471de98f5f9d2c9191b18aedfe957f4a6ff791c709868ff58"
MAX_BYTES = 5 * 10**9  # the 105,829 one-second recordings total at most 3.4 GB


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the output directory; the archive is saved next to it")
    parser.add_argument("--url", default=URL, help="the URL of a mirror or of another corpus version")
    parser.add_argument("--sha256", default=SHA256, help="the archive's digest (default: that of v0.02)")
    args = parser.parse_args()
    download_corpus(args.url, args.sha256, args.corpus, MAX_BYTES)


if __name__ == "__main__":
    run_main(main)
