"""The kernels of the CPU and the GPU, and the interface that both provide."""
