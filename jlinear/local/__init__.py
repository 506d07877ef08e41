"""Locally weighted regression. Start with lecture.py, which is the whole idea for one query.

smoother.py passes each query down a chain of methods/, which find the same weighted sums more quickly.
"""
