"""The two protocols on which the documented metrics are measured."""
