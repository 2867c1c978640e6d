"""What Python callers give and get, whether the model is in their process or behind a service."""
