"""Locally weighted regression. Start with lecture.py, which is the whole idea for one query.

engine.py is the same idea made quick and safe. One of methods/ finds the weighted sums, solve.py solves them
where they can be trusted, and fallback.py fits the other queries one by one.
"""
