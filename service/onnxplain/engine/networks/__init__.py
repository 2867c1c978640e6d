"""Bounds on piecewise-linear networks, which hold for onnxruntime's float32 arithmetic."""
