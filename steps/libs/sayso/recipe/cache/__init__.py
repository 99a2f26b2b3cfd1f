"""Cache validation for the artifacts in an experiment directory."""
