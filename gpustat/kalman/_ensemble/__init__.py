"""The ensemble transform filter, for models with too many states to keep a covariance."""
