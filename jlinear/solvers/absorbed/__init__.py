"""Fits with an effect for each level of some categories, which are absorbed and never become columns.

By the theorem of Frisch, Waugh and Lovell, the slopes are those of the columns less what the categories
explain of them. For other models than least squares, each of Newton's steps is such a fit, as in Correia,
Guimarães and Zylkin (2020), "Fast Poisson estimation with high-dimensional fixed effects". It all runs on the
host.
"""
