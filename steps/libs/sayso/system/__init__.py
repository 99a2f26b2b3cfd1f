"""System settings, system files, and the trained system that the recipe and the verifier both use."""
