"""Ways to find a local fit's weighted sums. Each has the interface in method.py."""
