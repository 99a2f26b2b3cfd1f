"""Scorers for speaker verification."""
