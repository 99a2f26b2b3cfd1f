"""The score fusers of Mariéthoz and Bengio (2003), which map a trial's raw scores to one score.

Each `fit_*` function returns plain arrays, and `apply_fuser` requires only NumPy and those arrays.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sayso.core.arrays import Arrays, Floats
from sayso.core.keyed_fields import keyed_field
from sayso.fusion.labels import TrialLabels
from sayso.models.logistic import compute_trial_weights, fit_llr

DEFAULT_L2_PENALTY = 0.1  # for unit-variance scores; significant only for very small or separable development sets
BIAS_PENALTY = 1e-3
MAX_KERNEL_TRIALS = 4000  # kernel SVM training time is quadratic in the trial count
MAX_ITERATIVE_FIT_TRIALS = 12000
KERNEL_BLOCK_TRIALS = 2048  # trials per kernel evaluation against the support vectors


@dataclass(frozen=True)
class FuserConfig:
    """A fuser name and one value per hyperparameter. FusionSettings documents the fields."""

    fuser: str
    penalty: float = DEFAULT_L2_PENALTY
    kernel_width: float = keyed_field("width", 1.0)
    hidden_units: int = 16
    target_prior: float = 0.1
    use_shared_scores: bool = keyed_field("share_columns", True)
    quality_slopes: bool = False
    seed: int = 0

    def __str__(self) -> str:
        if self.fuser == "mean":
            return self.fuser
        suffix_by_fuser = {
            "gaussian_svm": f", width {self.kernel_width:g}",
            "mlp": f", {self.hidden_units} hidden units",
        }
        return f"{self.fuser} (penalty {self.penalty:g}{suffix_by_fuser.get(self.fuser, '')})"


@dataclass(frozen=True)
class FusionExamples:
    raw_scores: Floats  # (trials, columns)
    roles: NDArray[np.str_]  # (columns,)
    labels: TrialLabels

    def take(self, rows: NDArray) -> FusionExamples:
        return FusionExamples(self.raw_scores[rows], self.roles, self.labels.take(rows))

    def standardize_scores(self) -> tuple[Floats, Floats, Floats]:
        """Return the standardized scores, their mean and their standard deviation, with balanced trial classes.

        Scores with the role "class" use one pooled deviation, so that a rare acoustic class is not amplified.
        """
        trial_weights = compute_trial_weights(self.labels.is_target, 0.5)
        trial_weights /= trial_weights.sum()
        center = trial_weights @ self.raw_scores
        centered = self.raw_scores - center
        variance = trial_weights @ centered**2
        is_constant = np.ptp(self.raw_scores, axis=0) <= 1e-6 * np.abs(center)
        if (is_class_score := self.roles == "class").any():
            variance[is_class_score] = variance[is_class_score].mean()
        scale = np.where(is_constant, 1, np.sqrt(variance)).astype(np.float32)
        centered[:, is_constant] = 0
        return np.divide(centered, scale, out=centered), center, scale

    def make_penalties(self, penalty: float) -> Floats:
        """Return one L2 penalty per score and one for the bias.

        If there are class scores, utterance-level scores use DEFAULT_L2_PENALTY instead of `penalty`.
        """
        is_exempt = np.isin(self.roles, ("voice", "phrase", "likeness")) & (self.roles == "class").any()
        return np.r_[np.where(is_exempt, DEFAULT_L2_PENALTY, penalty), BIAS_PENALTY]


def append_bias_column(inputs: Floats) -> Floats:
    return np.hstack([inputs, np.ones((len(inputs), 1), np.float32)])


def fit_mean(examples: FusionExamples, config: FuserConfig) -> Arrays:
    """Return equal weights for all scores except quality measures."""
    is_score = examples.roles != "quality"
    return {"weights": is_score / is_score.sum(), "bias": np.zeros(1)}


def fit_logistic(examples: FusionExamples, config: FuserConfig) -> Arrays:
    """Fit a weighted sum by logistic regression. Its output is a log-likelihood ratio."""
    scores, center, scale = examples.standardize_scores()
    penalties = examples.make_penalties(config.penalty)
    weights = fit_llr(append_bias_column(scores), examples.labels.is_target, config.target_prior, penalties)
    return _unstandardize_weights(weights[:-1], weights[-1], center, scale)


def fit_linear_mlp(examples: FusionExamples, config: FuserConfig) -> Arrays:
    """Fit an MLP without hidden units: class-balanced least squares with targets +1 and -1."""
    scores, center, scale = examples.standardize_scores()
    is_target = examples.labels.is_target
    sqrt_weights = np.sqrt(compute_trial_weights(is_target, 0.5))
    inputs = append_bias_column(scores) * sqrt_weights[:, None]
    gram = (inputs.T @ inputs).astype(np.float64) + np.diag(examples.make_penalties(config.penalty))
    weights = np.linalg.solve(gram, np.where(is_target, sqrt_weights, -sqrt_weights) @ inputs)
    return _unstandardize_weights(weights[:-1], weights[-1], center, scale)


def fit_linear_svm(examples: FusionExamples, config: FuserConfig) -> Arrays:
    """Fit a class-balanced linear SVM with hinge loss and C = 1 / `config.penalty`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    examples = examples.take(examples.labels.sample_indices(MAX_ITERATIVE_FIT_TRIALS, config.seed))
    scores, center, scale = examples.standardize_scores()
    is_target = examples.labels.is_target
    svm = LinearSVC(loss="hinge", dual=True, C=1 / config.penalty, tol=1e-2, random_state=config.seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # cross-validation also evaluates an unconverged fit
        svm.fit(scores, is_target, sample_weight=compute_trial_weights(is_target, 0.5))
    return _unstandardize_weights(svm.coef_[0], svm.intercept_[0], center, scale)


def fit_gaussian_svm(examples: FusionExamples, config: FuserConfig) -> Arrays:
    """Fit an SVM with the kernel exp(-d^2 / sigma^2). `config.kernel_width` is sigma over the RMS trial distance."""
    from sklearn.svm import SVC

    examples = examples.take(examples.labels.sample_indices(MAX_KERNEL_TRIALS, config.seed))
    scores, center, scale = examples.standardize_scores()
    sigma = np.float32(config.kernel_width * np.sqrt(2 * scores.shape[1]))
    points, is_target = scores / sigma, examples.labels.is_target
    # A wide kernel is nearly linear with slope 2 / sigma^2, so this C makes penalties comparable across fusers.
    svm = SVC(kernel="precomputed", C=float(sigma**2 / 2 / config.penalty))
    svm.fit(_compute_gaussian_kernel(points, points), is_target, sample_weight=compute_trial_weights(is_target, 0.5))
    return {
        "centre": center,
        "scale": scale * sigma,
        "support": points[svm.support_],
        "weights": svm.dual_coef_[0],
        "bias": svm.intercept_,
    }


def fit_mlp(examples: FusionExamples, config: FuserConfig) -> Arrays:
    """Fit an MLP with one tanh hidden layer by class-balanced least squares with targets +1 and -1."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    examples = examples.take(examples.labels.sample_indices(MAX_ITERATIVE_FIT_TRIALS, config.seed))
    scores, center, scale = examples.standardize_scores()
    is_target = examples.labels.is_target
    class_indices = np.flatnonzero(is_target), np.flatnonzero(~is_target)
    # Oversample the minority class.
    rows = np.concatenate([np.resize(indices, max(map(len, class_indices))) for indices in class_indices])
    network = MLPRegressor(
        hidden_layer_sizes=(config.hidden_units,),
        activation="tanh",
        solver="lbfgs",
        alpha=config.penalty * len(rows) / (2 * is_target.sum()),
        max_iter=60,
        random_state=config.seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        network.fit(scores[rows], np.where(is_target[rows], 1, -1).astype(np.float32))
    return {
        "centre": center,
        "scale": scale,
        "hidden": np.vstack([network.coefs_[0], network.intercepts_[0]]),
        "weights": network.coefs_[1][:, 0],
        "bias": network.intercepts_[1],
    }


def apply_fuser(parameters: Arrays, scores: Floats) -> Floats:
    """Return one fused score per row of `scores`: a weighted sum of the scores, hidden units or kernel values."""
    if "centre" in parameters:
        scores = (scores - parameters["centre"]) / parameters["scale"]
    if "hidden" in parameters:
        scores = np.tanh(append_bias_column(scores) @ parameters["hidden"])
    if "support" in parameters:
        # Kernel values are near 1 and their weights cancel, so float32 has insufficient precision.
        support = parameters["support"].astype(np.float64)
        blocks = np.array_split(scores.astype(np.float64), len(scores) // KERNEL_BLOCK_TRIALS + 1)
        return (
            np.concatenate([_compute_gaussian_kernel(block, support) @ parameters["weights"] for block in blocks])
            + parameters["bias"]
        )
    return scores @ parameters["weights"] + parameters["bias"]


def _compute_gaussian_kernel(left: Floats, right: Floats) -> Floats:
    exponents = 2 * left @ right.T
    exponents -= (left**2).sum(axis=1)[:, None]
    exponents -= (right**2).sum(axis=1)
    return np.exp(exponents, out=exponents)


def _unstandardize_weights(weights: Floats, bias: float, center: Floats, scale: Floats) -> Arrays:
    return {"weights": weights / scale, "bias": np.array([bias - (weights / scale) @ center])}
