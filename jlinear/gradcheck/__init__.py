"""Gradient checks for any JAX function. This layer knows no model."""
