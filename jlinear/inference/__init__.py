"""Standard errors, priors, posteriors, decisions and resampling."""
