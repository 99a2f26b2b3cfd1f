"""Three speaker verification recipes built from Kaldi's standard programs, and optimized for speed.

Features are stored once and not dithered, and each (test, phrase) is aligned once. Kaldi has no program that scores
such trials, so a process is started for each model. This package does not import sayso.
"""
