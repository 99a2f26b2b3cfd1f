"""The table of Mariéthoz and Bengio's paper for any data tree: the baseline compared with each fuser."""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import replace

from sayso.core.arrays import Floats
from sayso.evaluation.evaluator import Evaluator, Metrics
from sayso.evaluation.metrics import compute_eer_threshold
from sayso.io.trials import write_scores
from sayso.recipe.analysis.variants import read_protocol_and_costs, read_set_scores, run_variant
from sayso.recipe.experiment import Experiment
from sayso.recipe.stages.fuse import fit_fusion_on_raw_scores
from sayso.recipe.storage.scores import RawScores
from sayso.recipe.workspace import open_workspace
from sayso.report import results
from sayso.system.settings import load_settings

FUSER_ROW_LABELS = {
    "mean": "mean",
    "logistic": "weighted sum",
    "linear_svm": "linear SVM",
    "gaussian_svm": "Gaussian SVM",
    "linear_mlp": "linear MLP",
    "mlp": "MLP, hidden units",
}
log = logging.getLogger("sayso")


def evaluate_fusers(args: argparse.Namespace) -> Metrics:
    """Return each row's metrics on `args.set` at its dev EER threshold, and their differences from the baseline."""
    set_names = ["dev", args.set]
    non_fusion_options = [option for option in args.opt if not option.startswith("fusion.")]
    settings_by_system = {
        "gmm_ubm": load_settings("gmm_ubm", non_fusion_options),
        "gmm_ubm_all_frames": load_settings("gmm_ubm", [*non_fusion_options, "features.lfcc.vad=none"]),
        "gaussian_fusion": load_settings("gaussian_fusion", args.opt),
        "gaussian_fusion_short": load_settings("gaussian_fusion_short", args.opt),
    }
    # Run the fused systems first, so that a dev set that is too small fails early.
    experiments = {
        name: run_variant(args, args.exp / name, settings_by_system[name], set_names)
        for name in reversed(settings_by_system)
    }

    def read_system_scores(name: str) -> list[Floats]:
        return [read_set_scores(experiments[name], set_name) for set_name in set_names]

    scores_by_row = {
        "baseline, silence removed": read_system_scores("gmm_ubm"),
        "all frames, no fusion": read_system_scores("gmm_ubm_all_frames"),
        **dict(_iterate_fuser_scores(experiments["gaussian_fusion"], args.set)),
        "gaussian_fusion_short": read_system_scores("gaussian_fusion_short"),
    }
    is_target = experiments["gmm_ubm"].trial_sets["dev"].labels.is_target
    protocol, costs = read_protocol_and_costs(experiments["gmm_ubm"], args.set)
    evaluators = {
        name: Evaluator(
            protocol, scores, costs, False, compute_eer_threshold(dev_scores[is_target], dev_scores[~is_target])
        )
        for name, (dev_scores, scores) in scores_by_row.items()
    }
    return results.compare_systems(evaluators) | {"set": args.set}


def _iterate_fuser_scores(experiment: Experiment, eval_set_name: str) -> Iterator[tuple[str, list[Floats]]]:
    """Yield (row label, [dev scores, scores on `eval_set_name`]) for each fuser, all fitted on the same class scores.

    Also write the score files to fusers/FUSER/, for the scoring tools.
    """
    assert experiment.settings.fusion is not None
    dev_raw_scores, eval_raw_scores = (
        RawScores(experiment, experiment.trial_sets[set_name]) for set_name in ("dev", eval_set_name)
    )
    labels = experiment.trial_sets["dev"].labels
    with open_workspace(experiment.output_directory):
        for fuser, row_label in FUSER_ROW_LABELS.items():
            result, out_of_fold_scores = fit_fusion_on_raw_scores(
                dev_raw_scores, labels, replace(experiment.settings.fusion, fusers=(fuser,))
            )
            log.info("Cross-validation selected %s", result.best_config)
            scores = eval_raw_scores.compute_final_scores(result.fusion.fuse_scores)
            write_scores(
                experiment.output_directory / "fusers" / fuser / "dev.scores", dev_raw_scores.trials, out_of_fold_scores
            )
            write_scores(
                experiment.output_directory / "fusers" / fuser / f"{eval_set_name}.scores",
                eval_raw_scores.trials,
                scores,
            )
            yield row_label, [out_of_fold_scores, scores]
