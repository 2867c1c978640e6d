"""Compare a model with another on the same rows."""
