"""Quantile regression, as sums over rows. The same steps serve a global fit and each query of a local one."""
