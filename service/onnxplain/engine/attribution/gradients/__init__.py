"""The methods that are built on the output's gradient."""
