"""The families of models that can be fitted, and the search problem of each."""
