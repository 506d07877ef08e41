"""Least squares, Newton, descent, the perceptron rule, implicit differentiation and `fit`."""
