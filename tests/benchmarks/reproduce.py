#!/usr/bin/env python3
"""Rebuild the two reference protocols from the public corpora, and measure the systems of the README's table."""

from pathlib import Path

from reference.build import build_reference_tree
from reference.corpora import CommandCorpus, ReferenceCorpus, SentenceCorpus

from sayso.core.script import Parser, add_worker_options, run_main
from sayso.evaluation.evaluator import Evaluator, Metrics
from sayso.recipe.analysis.variants import read_protocol_and_costs, read_set_scores, run_variant
from sayso.report.table import format_metrics_table
from sayso.system.settings import load_settings


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("work", type=Path, help="the output directory, for NAME/data and NAME/exp")
    parser.add_argument("--commands", type=Path, metavar="DIR", help="the extracted Speech Commands corpus")
    parser.add_argument("--sentences", type=Path, metavar="DIR", help="the extracted speechocean762 corpus")
    parser.add_argument("--systems", nargs="*", metavar="NAME", help="systems to run; if empty, only build the trees")
    parser.add_argument("--opus", action="store_true", help="first pass each file through Opus")
    parser.add_argument(
        "--lists", type=Path, default=ReferenceCorpus.list_directory, metavar="DIR", help="directory of the file lists"
    )
    add_worker_options(parser)
    args = parser.parse_args()
    directory_by_class = {CommandCorpus: args.commands, SentenceCorpus: args.sentences}
    corpora = [
        corpus_class(corpus_directory, args.lists)
        for corpus_class, corpus_directory in directory_by_class.items()
        if corpus_directory
    ]
    if not corpora:
        parser.error("at least one of --commands and --sentences is required.")
    systems_by_corpus = {corpus: corpus.systems if args.systems is None else args.systems for corpus in corpora}
    settings = {
        system_name: load_settings(system_name)
        for system_names in systems_by_corpus.values()
        for system_name in system_names
    }
    for corpus in corpora:
        build_reference_tree(corpus, args.work / corpus.name / "data", args.opus)

    rows: dict[str, Metrics] = {}
    for corpus in corpora:
        args.data, args.lang = args.work / corpus.name / "data", None
        for system_name in systems_by_corpus[corpus]:
            experiment = run_variant(
                args, args.data.with_name("exp") / Path(system_name).stem, settings[system_name], ["eval"]
            )
            protocol, costs = read_protocol_and_costs(experiment, "eval")
            evaluator = Evaluator(protocol, read_set_scores(experiment, "eval"), costs, is_calibrated=False)
            for condition, row in (
                {"pooled": evaluator.pooled_metrics} | evaluator.compute_breakdown("condition")
            ).items():
                rows[f"{corpus.name}, {system_name}, {condition}"] = row
    if rows:
        print(format_metrics_table("eval", rows))


if __name__ == "__main__":
    run_main(main)
