"""Fusion of a trial's raw scores into one score."""
