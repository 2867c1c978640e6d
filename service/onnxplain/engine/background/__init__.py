"""What the background says: baselines, ranges and support."""
