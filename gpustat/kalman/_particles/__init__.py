"""The particle filter and smoother, particle MCMC, and draws from nonlinear models."""
