"""The kernels of the ensemble transform filter."""
