"""The NumPy boundary: validation, float64 and warnings."""
