"""ONNX in; features, scales, batch functions and tree or additive structure out."""
