"""Errors, arrays, configuration, JIT compilation and executors, which every other package uses."""
