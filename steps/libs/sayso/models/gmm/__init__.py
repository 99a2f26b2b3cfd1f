"""Diagonal Gaussian mixtures: EM, MAP adaptation and likelihood ratios."""
