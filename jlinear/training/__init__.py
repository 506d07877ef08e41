"""`train`: gradient descent on any cost. The solvers of `fit`, which run to the optimum, are in `solvers`."""
