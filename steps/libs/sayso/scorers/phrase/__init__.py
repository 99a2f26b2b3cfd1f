"""Scorers for phrase verification."""
