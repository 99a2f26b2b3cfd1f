"""Simulated reverberation, noise and transmission channels, for training and enrollment."""
