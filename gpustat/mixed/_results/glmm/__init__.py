"""The fits of models with a link function, and the code that builds them."""
