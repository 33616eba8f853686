"""What is computed from several fits: likelihood-ratio tests and cross-validation."""
