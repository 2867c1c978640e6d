"""scikit-learn's transformers, its estimators that are no trees, and its wrappers of any estimator.

They are written in float64, step for step as scikit-learn computes them. skl2onnx, which converts the rest, scales in
float32, and so sends some rows down another branch of a tree.
"""
