"""Every cost, solver and local method, run on the user's device and held against plain NumPy."""
