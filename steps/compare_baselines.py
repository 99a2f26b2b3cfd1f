#!/usr/bin/env python3
"""Print the GMM-HMM paper's table for a text-dependent tree: x-vector, i-vector/HMM and GMM-HMM, by trial type.

Trains whichever of the three are not up to date under <exp>, and writes <exp>/baselines.html.
"""

from sayso.core.script import run_main
from sayso.recipe.analysis.baselines import build_trial_type_table, evaluate_baselines
from sayso.recipe.analysis.variants import add_table_options, save_comparison
from sayso.recipe.single_steps import build_step_parser
from sayso.report import export, table


def main() -> None:
    parser = build_step_parser(
        __doc__, "a data tree with transcripts and fixed phrases", "the experiment root", needs_lang=False
    )
    add_table_options(parser)
    args = parser.parse_args()
    comparison = evaluate_baselines(args)
    save_comparison(args, "baselines", comparison)

    trial_type_table = build_trial_type_table(comparison)
    export.write_tables(args.table, trial_type_table)
    print(export.format_text_table(trial_type_table))
    print()
    print(table.format_baseline_comparison_table("EER % minus the x-vector's", "eer", comparison["differences"]))
    print("", *trial_type_table.notes, sep="\n")


if __name__ == "__main__":
    run_main(main)
