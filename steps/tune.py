#!/usr/bin/env python3
"""Select settings by EER on dev, one at a time. The defaults are alpha, Gaussians, MAP factor and variance floor.

No other set is read. Prints each result, then the best options.
"""

import logging
import shlex
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.script import run_main
from sayso.evaluation.metrics import compute_eer
from sayso.io.atomic import write_json
from sayso.recipe.analysis.tuning import ParameterGrid, build_default_grid, run_coordinate_descent
from sayso.recipe.analysis.variants import read_set_scores, run_variant
from sayso.recipe.single_steps import build_step_parser
from sayso.system.settings import load_settings


def main() -> None:
    data_help, exp_help = "a data tree with a labeled dev set", "works in <exp>/SYSTEM_tuning"
    parser = build_step_parser(__doc__, data_help, exp_help, default_system="gmm_ubm", needs_lang=False)
    parser.add_argument(
        "--try",
        dest="tries",
        action="append",
        default=[],
        metavar="KEY=A,B,...",
        help="a setting and its values, such as scorers.gmm_ubm.gaussians=64,128; replaces the default list",
    )
    args = parser.parse_args()
    grid: ParameterGrid = {key: values.split(",") for key, _, values in (text.partition("=") for text in args.tries)}
    if any("" in values for values in grid.values()) or len(grid) < len(args.tries):
        parser.error("write --try as key.path=value,value,... and name each setting once")
    grid = grid or build_default_grid(load_settings(args.system, args.opt))
    if not grid:
        raise SaysoError(
            f"--system {args.system} has none of the default settings to tune. Specify settings with --try."
        )
    for key, values in grid.items():  # validate every value before the first run
        for value in values:
            load_settings(args.system, [*args.opt, f"{key}={value}"])

    tuning_directory, eer_by_settings = args.exp / f"{Path(args.system).stem}_tuning", {}

    def compute_dev_eer(options: list[str]) -> float:
        settings = load_settings(args.system, [*args.opt, *options])
        if repr(settings) not in eer_by_settings:
            experiment = run_variant(args, tuning_directory, settings, ["dev"])
            scores, is_target = read_set_scores(experiment, "dev"), experiment.trial_sets["dev"].labels.is_target
            eer_by_settings[repr(settings)] = 100 * compute_eer(scores[is_target], scores[~is_target])
        return eer_by_settings[repr(settings)]

    for handler in logging.getLogger("sayso").handlers:
        handler.setLevel(logging.WARNING)  # the stages still write to the log file
    results = []
    for options, eer_percent in run_coordinate_descent(grid, compute_dev_eer):
        print(f"EER {eer_percent:6.2f}%  {' '.join(options) or 'as configured'}", flush=True)
        results.append((options, eer_percent))
        write_json(
            tuning_directory / "tuning.json",
            [{"options": options, "eer": eer_percent} for options, eer_percent in results],
        )
    best_options, best_eer_percent = min(results, key=lambda result: result[1])
    flags = [argument for option in [*args.opt, *best_options] for argument in ("--opt", option)]
    print(f"\nBest, at {best_eer_percent:.2f}% on dev: {shlex.join(['--system', args.system, *flags])}")


if __name__ == "__main__":
    run_main(main)
