"""Whole fits of one model to many responses, each inside a lane or a team."""
