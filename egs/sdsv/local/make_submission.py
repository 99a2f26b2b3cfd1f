#!/usr/bin/env python3
"""Package a score file as a ZIP archive in the challenge's submission format."""

import zipfile
from pathlib import Path

from sayso.local import Parser, SaysoError, make_min_int_parser, read_scores, read_trials, run_main, write_atomically

MAX_BLOCK_LINES = 100_000


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data tree")
    parser.add_argument("scores", type=Path, help="EXP/NAME/scores/SET.scores")
    parser.add_argument("zip", type=Path, help="the output ZIP file")
    parser.add_argument("--set", default="eval", help="the set that was scored (default: %(default)s)")
    parser.add_argument("--description", help="2020 and 2021: the system's public description")
    parser.add_argument(
        "--fused-systems", type=make_min_int_parser(1), help="2020 and 2021: the number of fused systems"
    )
    args = parser.parse_args()

    requires_metadata = (args.data / "year").read_text().strip() != "2024"
    if requires_metadata and not (args.description and args.fused_systems):
        raise SaysoError("--description and --fused-systems are required for a 2020 or 2021 submission. Pass both.")
    trials = read_trials(args.data / f"{args.set}_test" / "trials")
    scores = trials.as_listed(read_scores(args.scores, trials))
    with write_atomically(args.zip) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("answer.txt", "w") as answer_file:
            for start in range(0, len(scores), MAX_BLOCK_LINES):
                score_block = scores[start : start + MAX_BLOCK_LINES].tolist()
                answer_file.write(("%r\n" * len(score_block) % tuple(score_block)).encode())
        if requires_metadata:
            description = " ".join(args.description.split())
            archive.writestr(
                "metadata", f"public-description: {description}\nfused-systems-count: {args.fused_systems}\n"
            )
    print(f"{args.zip}: {len(scores):,} scores")


if __name__ == "__main__":
    run_main(main)
