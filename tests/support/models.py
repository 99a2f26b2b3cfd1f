"""Random GMMs, and unoptimized reference implementations of their densities."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import norm

from sayso.models.gmm.diag_gmm import DiagGmmSet


def make_random_gmm_set(rng, sizes, dimension=3):
    weights = np.concatenate([rng.dirichlet(np.full(size, 3.0)) for size in sizes])
    shape = (len(weights), dimension)
    return DiagGmmSet(weights, rng.normal(size=shape), rng.uniform(0.5, 2, shape), np.array(sizes))


def compute_weighted_log_densities(model, frame, mixture=0):
    gaussians = model.get_gaussian_slice(mixture)
    return np.log(model.weights[gaussians]) + norm.logpdf(
        frame, model.means[gaussians], np.sqrt(model.variances[gaussians])
    ).sum(axis=1)


def compute_reference_log_likelihood(model, frame, mixture=0):
    return logsumexp(compute_weighted_log_densities(model, frame, mixture))
