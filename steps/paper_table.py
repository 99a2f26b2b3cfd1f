#!/usr/bin/env python3
"""Print the table of Mariéthoz and Bengio's paper for a data tree: the baseline against each fuser of class scores.

Trains whichever of the four systems are not up to date under <exp>, and writes <exp>/paper_table.html.
"""

from sayso.core.script import run_main
from sayso.recipe.analysis.paper_table import evaluate_fusers
from sayso.recipe.analysis.variants import add_table_options, save_comparison
from sayso.recipe.single_steps import build_step_parser
from sayso.report import export, results, table

PRINTED_METRICS = ("far", "frr", "hter", "eer", "min_dcf")


def main() -> None:
    parser = build_step_parser(__doc__, "a data tree with a labeled dev set", "the experiment root", needs_lang=False)
    add_table_options(parser)
    args = parser.parse_args()
    if args.set == "dev":
        parser.error("--set must not be dev, because the thresholds are fitted on dev")
    comparison = evaluate_fusers(args)
    save_comparison(args, "paper_table", comparison)
    export.write_tables(args.table, export.make_comparison_table(comparison))

    pooled_metrics = results.select_system_entries(comparison["systems"], "pooled")
    rows = {name: {key: row[key] for key in PRINTED_METRICS} for name, row in pooled_metrics.items()}
    print(table.format_metrics_table(f"{args.set}, thresholds from dev", rows))
    print()
    print(table.format_baseline_comparison_table("HTER % minus the baseline's", "hter", comparison["differences"]))
    if comparison["note"]:
        print(f"\n{comparison['note']}")


if __name__ == "__main__":
    run_main(main)
