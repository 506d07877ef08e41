"""A weighted ridge regression for each query, solved without forming any query's matrix."""
