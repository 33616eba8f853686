"""What `max_t` and `cluster_test` share, and the way of each from permuted designs to maxima."""
