"""What one feature does to the output while the rest of a record stays: sweeps, and proofs of monotonicity."""
