"""Locally weighted regression: weighted moments, then a small solve."""
