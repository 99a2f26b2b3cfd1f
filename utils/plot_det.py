#!/usr/bin/env python3
"""Draw the DET curves of one or more systems in one plot."""

from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.script import Parser, run_main
from sayso.evaluation.evaluator import Evaluator
from sayso.io.trials import read_scores
from sayso.report import arguments, plots
from sayso.report.image import get_image_format, write_chart
from sayso.report.inputs import read_protocol
from sayso.report.table import format_group_name


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("test", type=Path, help=arguments.TEST_HELP)
    parser.add_argument("systems", type=Path, nargs="+", metavar="scores", help=arguments.SYSTEM_HELP)
    parser.add_argument("image", type=Path, help="the .png, .pdf or .svg file to write")
    parser.add_argument("--by", metavar="NAME", help="a curve for each type, gender, phrase, or label in utt2NAME")
    parser.add_argument("--title", default="")
    for flag, rate_name in (("--xlim", "false accepts"), ("--ylim", "false rejects")):
        parser.add_argument(
            flag, type=float, nargs=2, metavar=("LOW", "HIGH"), help=f"the range of {rate_name}, in percent"
        )
    parser.add_argument("--width", type=float, default=6, metavar="INCHES", help="default: 6; a column is about 3.4")
    arguments.add_name_option(parser)
    args = parser.parse_args()
    for flag, limits in (("--xlim", args.xlim), ("--ylim", args.ylim)):
        if limits and not 1e-4 <= limits[0] < limits[1] <= 99.99:
            parser.error(f"{flag} must be two percentages from 0.0001 to 99.99, the lower first, got {limits}.")
    if not 2 <= args.width <= 20:
        parser.error(f"--width must be from 2 to 20 inches, got {args.width:g}.")

    get_image_format(args.image)
    system_names = arguments.resolve_system_names(args.systems, args.name, args.test)
    protocol = read_protocol(args.test)
    breakdown_name = arguments.resolve_breakdown_name(args.by, protocol, args.test) if args.by else None
    curves = {}
    for name, system in zip(system_names, args.systems):
        scores = read_scores(arguments.get_score_path(system, args.test), protocol.trials)
        evaluator = Evaluator(protocol, scores, is_calibrated=False)
        if breakdown_name is None:
            curves[name] = evaluator.compute_pooled_row(det=True)
            continue
        rows = evaluator.compute_breakdown(breakdown_name, include_det=True)
        prefix = f"{name}, " if len(system_names) > 1 else ""
        curves |= {
            prefix + format_group_name(breakdown_name, group): row for group, row in rows.items() if "det" in row
        }
    if not curves:
        raise SaysoError(
            f"{args.test}: no group of --by {args.by} has both targets and non-targets. Choose another --by value."
        )
    write_chart(args.image, plots.make_det_chart(args.title, curves, args.xlim, args.ylim), args.width)


if __name__ == "__main__":
    run_main(main)
