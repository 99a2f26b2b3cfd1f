"""Training loops for the models, and the simulated trials that they require."""
