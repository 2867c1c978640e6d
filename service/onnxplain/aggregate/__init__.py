"""Holds the import path `onnxplain.aggregate.importance`."""
