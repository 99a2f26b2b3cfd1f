"""Command-line arguments common to the scoring tools."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory, is_file
from sayso.evaluation.evaluator import TRIAL_TYPE_FACTOR
from sayso.evaluation.metrics import compute_eer_threshold
from sayso.evaluation.protocol import EvaluationProtocol
from sayso.io.atomic import read_json
from sayso.io.costs import DEFAULT_COSTS, Costs, read_costs
from sayso.report.export import get_table_formatter
from sayso.report.inputs import get_data_tree_path, get_trials_path, read_scores_by_class
from sayso.system.evaluation_settings import CostSettings

TEST_HELP = "a labeled trial list, or the test directory that contains it"
SYSTEM_HELP = "a file of `model utterance score` lines, or a system directory such as exp/gmm_hmm"
LLR_HELP = "actDCF and Cllr treat the scores as natural-log likelihood ratios; --raw omits them."


def add_cost_options(parser: ArgumentParser, default: Costs | None = None) -> None:
    """Add --c-miss, --c-fa and --p-target. If `default` is None, `resolve_costs` uses the data tree's costs."""
    for flag, name, help_text in (
        ("--c-miss", "miss", "the cost of a false reject"),
        ("--c-fa", "false_alarm", "the cost of a false accept"),
        ("--p-target", "p_target", "the prior probability of a target trial"),
    ):
        value = getattr(default or DEFAULT_COSTS, name)
        default_text = f"{value:g}" if default else f"the data tree's, or else {value:g}"
        parser.add_argument(
            flag, type=float, default=default and value, metavar="X", help=f"{help_text} (default: {default_text})"
        )


def add_evaluation_options(parser: ArgumentParser) -> None:
    add_cost_options(parser)
    parser.add_argument("--enroll", type=Path, metavar="DIR", help="default: SET_enroll next to SET_test, if it exists")
    parser.add_argument("--raw", action="store_true", help="the scores are not calibrated: no actual DCF or Cllr")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    add_table_option(parser)


def add_table_option(parser: ArgumentParser) -> None:
    def parse_table_path(name: str) -> Path:
        try:
            get_table_formatter(Path(name))
        except SaysoError as error:
            raise ArgumentTypeError(str(error)) from None
        return Path(name)

    help_text = "also write the table as FILE.csv, FILE.md or FILE.tex; may be repeated"
    parser.add_argument("--table", type=parse_table_path, action="append", default=[], metavar="FILE", help=help_text)


def resolve_breakdown_name(requested_name: str, protocol: EvaluationProtocol, test_path: Path) -> str:
    """Return the factor of `protocol` that the --by value `requested_name` selects."""
    factor_by_name = ({} if protocol.trials.trial_type is None else {"type": TRIAL_TYPE_FACTOR}) | {
        name: name for name in protocol.factors
    }
    if requested_name not in (*factor_by_name, *factor_by_name.values()):
        raise SaysoError(
            f"{test_path}: --by {requested_name} is not a breakdown of these trials. Available breakdowns: "
            f"{', '.join(factor_by_name) or 'none'}."
        )
    return factor_by_name.get(requested_name, requested_name)


def add_name_option(parser: ArgumentParser) -> None:
    parser.add_argument("--name", action="append", help="a system name; pass it once per system, in the same order")


def resolve_costs(args: Namespace, test_path: Path | None = None) -> Costs:
    """Return the costs of the data tree of `test_path`, overridden by the cost options in `args`."""
    return CostSettings(args.c_miss, args.c_fa, args.p_target).override_costs(
        read_costs(test_path and get_data_tree_path(test_path))
    )


def get_set_name(test_path: Path) -> str:
    directory = get_trials_path(test_path).absolute().parent
    return (
        directory.name.removesuffix("_test")
        if is_directory(test_path) or directory.name.endswith("_test")
        else test_path.name
    )


def get_score_path(system_path: Path, test_path: Path) -> Path:
    return system_path / "scores" / f"{get_set_name(test_path)}.scores" if is_directory(system_path) else system_path


def is_assumed_calibrated(system_path: Path) -> bool:
    """Return True for a score file, which has no metadata; for a system directory, results.json's `calibrated`.

    A directory without results.json is assumed to be uncalibrated.
    """
    results_path = system_path / "results.json"
    try:
        return read_json(results_path)["calibrated"] if is_file(results_path) else not is_directory(system_path)
    except ValueError, KeyError, TypeError:
        raise SaysoError(
            f"{results_path}: invalid JSON or missing key 'calibrated'. Run stage 6 again to regenerate the file."
        ) from None


def compute_dev_threshold(test_path: Path, system_path: Path) -> float:
    """Return the EER threshold of the scores of `system_path` on the trials of `test_path`."""
    return compute_eer_threshold(*read_scores_by_class(test_path, get_score_path(system_path, test_path)))


def resolve_system_names(
    system_paths: Sequence[Path], explicit_names: Sequence[str] | None, test_path: Path
) -> list[str]:
    """Return `explicit_names`, or else the last path component that is distinct across all `system_paths`."""
    if explicit_names:
        if len(explicit_names) != len(system_paths) or len(set(explicit_names)) != len(explicit_names):
            raise SaysoError(
                f"--name must have one distinct value for each of the {len(system_paths)} systems, got "
                f"{list(explicit_names)}. Correct the names, or omit --name."
            )
        return list(explicit_names)
    ignored_components = ("scores", f"{get_set_name(test_path)}.scores")
    for components in zip(
        *(
            [component for component in system_path.absolute().parts[::-1] if component not in ignored_components]
            for system_path in system_paths
        )
    ):
        names = [component.removesuffix(".scores") for component in components]
        if len(set(names)) == len(system_paths):
            return names
    if len(set(system_paths)) < len(system_paths):
        raise SaysoError(
            f"System paths must be distinct, got {', '.join(map(str, system_paths))}. Remove the duplicate, or name "
            "each system with --name."
        )
    return [str(system_path) for system_path in system_paths]
