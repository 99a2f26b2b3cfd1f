"""Monophone HMMs: topology, transcript graphs, Viterbi alignment and training."""
