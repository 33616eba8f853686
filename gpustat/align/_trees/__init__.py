"""Trees: their likelihoods under models of substitution, and fits by maximum likelihood."""
