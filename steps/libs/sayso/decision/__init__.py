"""The accept or reject decision: thresholds, audio quality checks and enrollment validation."""
