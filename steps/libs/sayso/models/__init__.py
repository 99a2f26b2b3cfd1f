"""Statistical models and neural networks, which operate on NumPy arrays."""
