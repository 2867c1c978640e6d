"""Check a result that was returned earlier against the model."""
