"""The kernels of the extended and unscented filters, which differ only in their programs."""
