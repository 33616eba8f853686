"""The extended and unscented filters, which treat a nonlinear model's state as Gaussian."""
