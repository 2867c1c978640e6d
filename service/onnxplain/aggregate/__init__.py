"""Figures about many records: summaries of their results, and permutation importance."""
