"""The public functions for linear Gaussian models, and the plan that runs them."""
