"""Edit a model's spec in forms, and save the result as a revision."""
