"""Scorers: each trains on background data, enrolls models and scores trials. `registry` lists their types."""
