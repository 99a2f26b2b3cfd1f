#!/usr/bin/env python3
"""Test whether systems differ from the first one, by the proportion test and by a bootstrap over speakers."""

import json
from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.evaluation.evaluator import Evaluator
from sayso.io.trials import read_scores
from sayso.report import arguments, export, results, table
from sayso.report.inputs import get_data_tree_path, read_note, read_protocol
from sayso.report.page import write_comparison


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("test", type=Path, help=arguments.TEST_HELP)
    parser.add_argument("systems", type=Path, nargs="+", metavar="scores", help=arguments.SYSTEM_HELP)
    parser.add_argument(
        "--dev",
        type=Path,
        nargs="+",
        metavar=("TEST", "SCORES"),
        help="compare HTER at this set's equal-error thresholds; systems given as directories need no SCORES",
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with the tables and DET curves")
    parser.add_argument(
        "--by", action="append", metavar="NAME", help="compare within these groups: type, gender, phrase or a label"
    )
    arguments.add_name_option(parser)
    arguments.add_evaluation_options(parser)
    args = parser.parse_args()
    if len(args.systems) < 2:
        parser.error(f"at least two systems are required, got {len(args.systems)}. Use score.py to evaluate one.")

    costs = arguments.resolve_costs(args, args.test)
    system_names = arguments.resolve_system_names(args.systems, args.name, args.test)
    thresholds: list[float | None] = [None] * len(system_names)
    if args.dev:
        dev_systems = args.dev[1:] or [system for system in args.systems if system.is_dir()]
        if len(dev_systems) != len(system_names):
            parser.error(
                f"--dev requires a trial list, then a score file for each of the {len(system_names)} systems, "
                f"got {len(dev_systems)}."
            )
        thresholds = [arguments.compute_dev_threshold(args.dev[0], system) for system in dev_systems]
    protocol = read_protocol(args.test, args.enroll)
    breakdown_names = args.by and [arguments.resolve_breakdown_name(name, protocol, args.test) for name in args.by]
    evaluators = {}
    for name, system, threshold in zip(system_names, args.systems, thresholds):
        scores = read_scores(arguments.get_score_path(system, args.test), protocol.trials)
        evaluators[name] = Evaluator(
            protocol, scores, costs, not args.raw and arguments.is_assumed_calibrated(system), threshold
        )
    note = read_note(get_data_tree_path(args.test))
    comparison = results.compare_systems(evaluators, breakdown_names)
    comparison.update(set=arguments.get_set_name(args.test), note=note)

    export.write_tables(args.table, export.make_comparison_table(comparison))
    if args.html:
        write_comparison(args.html, comparison)
    if args.json:
        print(json.dumps(comparison, indent=2))
        return
    pooled_metrics = results.select_system_entries(comparison["systems"], "pooled")
    print(table.format_metrics_table(arguments.get_set_name(args.test), pooled_metrics))
    print(table.format_costs_line(comparison["costs"]))
    print("".join(f"Caution: {warning}\n" for warning in comparison["cautions"]), end="")
    if any(evaluator.is_calibrated for evaluator in evaluators.values()):
        print(arguments.LLR_HELP)
    for name, differences in comparison["differences"].items():
        print(f"\n{table.format_differences_table(f'{name} - {system_names[0]}', differences)}")
    if any(comparison["group_differences"].values()):
        print(f"\n{export.format_text_table(export.make_comparison_table(comparison, brief=True))}")


if __name__ == "__main__":
    run_main(main)
