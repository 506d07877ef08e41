"""Newton's method from the products X·v and Xᵀ·u alone, for sparse X, many columns and many classes.

Each function here runs on NumPy and SciPy for concrete data on a CPU, and is compiled otherwise.
"""
