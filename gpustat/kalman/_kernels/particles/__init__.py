"""The kernels of the particle filter, of its Markov chains, and of simulation."""
