"""The saddlepoints of sums of binomial counts, for the tails of a score test."""
