"""Compatibility code for bundles of earlier format versions."""
