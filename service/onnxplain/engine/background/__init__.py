"""What the background says: baselines, conditional draws and support."""
