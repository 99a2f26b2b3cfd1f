"""Conversion of published corpora and user recordings to data trees."""
