"""What users get back, in their own units and labels."""
