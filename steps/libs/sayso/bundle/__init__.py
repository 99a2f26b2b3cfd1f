"""Stored formats: bundles, the user store and the starters."""
