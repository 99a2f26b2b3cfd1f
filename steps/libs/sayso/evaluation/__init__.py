"""Verification error metrics and their confidence intervals, computed from arrays without file I/O."""
