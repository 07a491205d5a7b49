"""Support vector machines with a Gaussian kernel, and their solvers."""
