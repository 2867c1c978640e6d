"""The check file: a graph against the training library's own predictions."""
