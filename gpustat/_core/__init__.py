"""What the families share: input checks, results and random streams."""
