"""The user's data: matched by label, checked, and divided into resampling units."""
