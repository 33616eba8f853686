"""The kernels of the CPU and the GPU, and the arrays that they take and fill."""
