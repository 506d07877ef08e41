"""Local regression. Six files explain one call to `lwr`.

1. `lecture.py` has the formula. Everything else gives the same answer, more quickly and more safely.
2. `lwr.py` checks the arguments.
3. `engine.py` takes the next three steps in turn.
4. `methods/tiled.py` finds the weighted sums. The other methods find the same sums in other ways.
5. `solve.py` solves for θ, and marks the queries whose sums cannot be trusted.
6. `fallback.py` fits each of those exactly.
"""
