"""Maximum likelihood for families of models, with all the series searched at once."""
