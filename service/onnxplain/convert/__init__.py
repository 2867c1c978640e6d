"""Fitted models to ONNX. Only Python callers use this: the service takes ONNX, and unpickles nothing."""
