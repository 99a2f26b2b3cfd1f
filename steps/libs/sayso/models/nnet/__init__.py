"""A small convolutional network, with training and inference in NumPy and a few JIT kernels."""
