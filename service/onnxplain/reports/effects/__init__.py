"""Partial dependence, attributions by value, and monotonicity."""
