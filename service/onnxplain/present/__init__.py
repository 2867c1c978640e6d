"""Words and pictures for results. It sees only contract types."""
