"""Runs a traced JAX program with NumPy, which on small arrays is done long before XLA has compiled it."""
