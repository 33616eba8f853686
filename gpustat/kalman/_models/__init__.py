"""The state-space model, its checks, and its conversion to the kernels' form."""
