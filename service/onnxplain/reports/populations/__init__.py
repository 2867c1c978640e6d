"""Drift and fairness. Each compares two populations, from sums over every row."""
