"""A model's features, and how records become rows."""
