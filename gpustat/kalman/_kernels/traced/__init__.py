"""The kernels that fit any traced family of models with the general filter."""
