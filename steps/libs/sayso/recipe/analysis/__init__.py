"""Analysis of completed experiments: per-trial scores, fuser weights, parameter tuning, and the papers' tables."""
