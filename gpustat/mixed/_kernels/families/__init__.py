"""The log-likelihood of binomial and count records, and the update of PIRLS."""
