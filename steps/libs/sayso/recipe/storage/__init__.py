"""On-disk storage of the stages' features, models and scores."""
