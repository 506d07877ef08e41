"""Score gradient checkers on planted faults and right gradients: `python -m benchmarks.gradient_checks`."""
