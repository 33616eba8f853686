"""Plain, slow versions of the algorithms. They import nothing from gpustat."""
