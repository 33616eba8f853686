"""The passes of a Gibbs sweep."""
