"""The lectures' models and priors. Mathematics only."""
