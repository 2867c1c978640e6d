"""The searches that propose changes, and prove that none is cheaper."""
