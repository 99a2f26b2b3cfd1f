#!/usr/bin/env python3
"""Time stages 1 to 4 against Kaldi's programs, starting from empty directories, and print a Markdown table."""

import logging
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from measure import (
    STARTUP_STAGE,
    Measurement,
    add_shared_options,
    compute_eer_and_min_dcf,
    create_work_directories,
    describe_machine,
    format_markdown_table,
    measure_command,
    measure_recipe,
)
from plain_tree import write_plain_tree

from sayso.core.errors import SaysoError
from sayso.core.script import Parser, run_main
from sayso.corpus.synthetic import CorpusSize, generate_corpus
from sayso.io.kaldi.archive import read_archive, read_arrays
from sayso.io.kaldi.model import read_gmm, read_model
from sayso.recipe.experiment import Experiment
from sayso.recipe.setup import open_experiment
from sayso.system.files import get_scorer_path
from sayso.system.settings import load_settings

KALDI_RECIPE_BY_SYSTEM = {"gmm_hmm": "gmm_hmm", "gmm_ubm_mfcc": "gmm_ubm", "ivector_hmm": "ivector"}
DEFAULT_CORPUS_SIZE = CorpusSize(train_speakers=200, dev_speakers=0, eval_speakers=60, phrases=5, seconds=3)
HEADER = [
    "System",
    "Run by",
    "Start-up",
    "Features",
    "Train",
    "Enroll and score",
    "Total",
    "Peak MB",
    "Model",
    "EER %",
    "minDCF",
]
log = logging.getLogger("sayso")


@dataclass(frozen=True)
class BenchmarkResult:
    measurement: Measurement
    model_size: str
    eer_and_min_dcf: tuple[float, float]

    @property
    def stage_seconds(self) -> list[float]:
        seconds_by_stage = self.measurement.stage_seconds
        return [
            seconds_by_stage["features"],
            seconds_by_stage["train"],
            seconds_by_stage["enroll"] + seconds_by_stage["score"],
            self.measurement.total_seconds,
        ]

    def format_row(self) -> list[str]:
        times = [f"{seconds:.1f}" for seconds in (self.measurement.stage_seconds[STARTUP_STAGE], *self.stage_seconds)]
        return [
            *times,
            f"{self.measurement.peak_bytes / 1e6:,.0f}",
            self.model_size,
            f"{self.eer_and_min_dcf[0]:.2f}",
            f"{self.eer_and_min_dcf[1]:.3f}",
        ]


def main() -> None:
    parser = Parser(description=__doc__, epilog="Kaldi's programs must be on PATH or in $SAYSO_KALDI_BIN.")
    parser.add_argument("--data", type=Path, metavar="DIR", help="a data tree (default: generated 3 s passphrases)")
    parser.add_argument("--set", default="eval", help="the set to score (default: eval)")
    parser.add_argument(
        "--systems",
        nargs="+",
        choices=KALDI_RECIPE_BY_SYSTEM,
        default=list(KALDI_RECIPE_BY_SYSTEM),
        help="default: all",
    )
    add_shared_options(parser)
    args = parser.parse_args()
    search_path = os.pathsep.join([os.environ["PATH"], *filter(None, [os.environ.get("SAYSO_KALDI_BIN")])])
    if shutil.which("gmm-est", path=search_path) is None:
        raise SaysoError("gmm-est is neither on PATH nor in $SAYSO_KALDI_BIN. Install kaldi from conda-forge.")
    with create_work_directories(args.work) as (corpus_root, run_directory):
        data_directory = args.data or corpus_root / "passphrases"
        if args.data is None:
            generate_corpus(data_directory, DEFAULT_CORPUS_SIZE, nj=args.nj)
        # With a lexicon, read the tree as gmm_hmm does, so that Kaldi gets each word in the lexicon's spelling.
        has_lexicon = (data_directory / "lexicon.txt").exists()
        if "gmm_hmm" in args.systems and not has_lexicon:
            raise SaysoError(f"{data_directory}: gmm_hmm requires lexicon.txt. Add it, or omit gmm_hmm from --systems.")
        settings = load_settings(
            str(Path(__file__).parents[2] / "conf" / ("gmm_hmm.yaml" if has_lexicon else "gmm_ubm.yaml"))
        )
        experiment = open_experiment(data_directory, None, run_directory, settings, [args.set])
        if experiment.trial_sets[args.set].test_split.data.load_trials().target is None:
            raise SaysoError(f"{data_directory}: the trials of {args.set} have no labels. Choose a labeled --set.")
        write_plain_tree(experiment, run_directory / "plain")
        rows = [row for system in args.systems for row in benchmark_system(system, experiment, args.nj, search_path)]
        print(f"{describe_dataset(experiment)}; {describe_machine(args.nj)}. Times are in seconds.\n")
        print(format_markdown_table([HEADER, *rows]))


def benchmark_system(system: str, experiment: Experiment, job_count: int, search_path: str) -> list[list[str]]:
    """Run `system` with sayso and with Kaldi, and return three table rows: Kaldi, sayso and the speed-up."""
    ((set_name, trial_set),) = experiment.trial_sets.items()
    trials = trial_set.test_split.data.load_trials()

    log.info("%s: sayso", system)
    output_directory = experiment.output_directory / system
    measurement = measure_recipe(
        system, experiment.data_root, output_directory, "--sets", set_name, "--nj", job_count, "--stop-stage", 4
    )
    sayso_result = BenchmarkResult(
        measurement,
        describe_model_size(system, output_directory),
        compute_eer_and_min_dcf(output_directory / "scores" / f"{set_name}.scores", trials),
    )

    log.info("%s: Kaldi", system)
    output_directory = experiment.output_directory / f"kaldi_{system}"
    environment = {"PATH": search_path, "PYTHONPATH": str(Path(__file__).resolve().parent)}
    measurement = measure_command(
        [sys.executable, "-m", "kaldi_peer", KALDI_RECIPE_BY_SYSTEM[system], job_count],
        output_directory,
        environment,
        cwd=output_directory,
    )
    kaldi_result = BenchmarkResult(
        measurement,
        describe_model_size(system, output_directory),
        compute_eer_and_min_dcf(output_directory / "scores", trials),
    )

    speedups = [
        f"**{kaldi_seconds / sayso_seconds:.1f}x**"
        for kaldi_seconds, sayso_seconds in zip(kaldi_result.stage_seconds, sayso_result.stage_seconds)
    ]
    return [
        [f"`{system}`", "Kaldi", *kaldi_result.format_row()],
        ["", "sayso", *sayso_result.format_row()],
        ["", "speed-up", "", *speedups, "", "", "", ""],
    ]


def describe_model_size(system: str, output_directory: Path) -> str:
    """Return the size of the trained model as text. Both toolkits train smaller models when data is scarce."""
    if system == "gmm_hmm":
        return f"{sum(len(gmm.weights) for gmm in read_model(output_directory / 'final.mdl').gmms)} Gaussians"
    if get_scorer_path(output_directory, "ivector").exists():
        arrays = read_arrays(get_scorer_path(output_directory, "ivector"))
        return f"{len(arrays['weights'])} Gaussians, rank {arrays['loadings'].shape[1]}"
    size = f"{len(read_gmm(output_directory / 'final.dubm').weights)} Gaussians"
    return (
        f"{size}, rank {len(next(read_archive(output_directory / 'models.norm'))[1])}"
        if system == "ivector_hmm"
        else size
    )


def describe_dataset(experiment: Experiment) -> str:
    (train, enroll, test) = experiment.splits
    items_by_label = {"training recordings": train.utterances, "models": enroll.data.models, "tests": test.utterances}
    return (
        ", ".join(f"{len(items):,} {label}" for label, items in items_by_label.items())
        + f", {len(test.data.load_trials()):,} trials"
    )


if __name__ == "__main__":
    run_main(main)
