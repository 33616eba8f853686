"""Devices, the chunk loop, and the paths by which kernels are compiled. No statistics."""
