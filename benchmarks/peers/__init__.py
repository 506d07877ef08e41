"""One small adapter for each peer. Each imports its peer inside `prepare`, so a missing one is skipped."""
