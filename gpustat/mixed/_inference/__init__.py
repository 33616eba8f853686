"""Estimation on top of the solvers: REML, Gibbs sampling, threshold modes and scans."""
