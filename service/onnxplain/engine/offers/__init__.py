"""Offers: the largest value of one feature that would be approved."""
