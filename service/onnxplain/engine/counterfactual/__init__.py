"""The cheapest allowed changes that bring a record to a target."""
