#!/usr/bin/env python3
"""Run stages 1 to 6 on a generated corpus of SdSV 2020's size, and print each stage's time and memory in Markdown."""

import logging

from measure import (
    STARTUP_STAGE,
    add_shared_options,
    compute_eer_and_min_dcf,
    create_work_directories,
    describe_machine,
    format_markdown_table,
    measure_recipe,
)

from sayso.core.script import Parser, run_main
from sayso.corpus.synthetic import CorpusSize, generate_corpus
from sayso.io.tables import read_table
from sayso.io.trials import read_trials
from sayso.recipe.workspace import STAGE_NAMES

STAGE_COLUMNS = [STARTUP_STAGE, *STAGE_NAMES[1:]]
log = logging.getLogger("sayso")


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument(
        "--scale", type=float, nargs="+", default=[0.1], help="fractions of the full 20 GB size (default: 0.1)"
    )
    parser.add_argument("--systems", nargs="+", default=["gmm_hmm"], metavar="NAME", help="default: gmm_hmm")
    add_shared_options(parser)
    args = parser.parse_args()
    sizes = {scale: CorpusSize.sdsv(scale) for scale in args.scale}
    with create_work_directories(args.work) as (corpus_root, run_directory):
        for scale, size in sizes.items():
            data_directory = corpus_root / f"sdsv-{scale:g}"
            generate_corpus(data_directory, size, nj=args.nj)
            trials = read_trials(data_directory / "eval_test" / "trials")
            rows = [["System", "", *(name.capitalize() for name in STAGE_COLUMNS), "Whole run", "EER %"]]
            for index, system in enumerate(args.systems):
                log.info("Scale %g: %s", scale, system)
                output_directory = run_directory / f"{scale:g}-{index}"
                measurement = measure_recipe(system, data_directory, output_directory, "--nj", args.nj)
                eer_percent, _ = compute_eer_and_min_dcf(output_directory / "scores" / "eval.scores", trials)
                durations = [*(measurement.stage_seconds[name] for name in STAGE_COLUMNS), measurement.total_seconds]
                # A short stage may have no memory sample.
                peak_bytes = [
                    *(measurement.stage_peak_bytes.get(name) for name in STAGE_COLUMNS),
                    measurement.peak_bytes,
                ]
                rows.append(
                    [f"`{system}`", "seconds", *(f"{seconds:.1f}" for seconds in durations), f"{eer_percent:.2f}"]
                )
                rows.append(
                    ["", "peak GB", *(f"{byte_count / 1e9:.2f}" if byte_count else "" for byte_count in peak_bytes), ""]
                )
            test_summary = f"{len(trials.models):,} models, {len(trials.tests):,} tests, {len(trials):,} trials"
            train_summary = f"{len(read_table(data_directory / 'train' / 'wav.scp')):,} training recordings"
            print(
                f"Synthetic speech at {scale:g} of SdSV's size: {train_summary}, {test_summary}; "
                f"{describe_machine(args.nj)}."
            )
            print(f"\n{format_markdown_table(rows)}\n", flush=True)


if __name__ == "__main__":
    run_main(main)
