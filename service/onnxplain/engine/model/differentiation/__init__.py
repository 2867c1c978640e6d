"""Gradients from the graph.

`flattening.py` turns a circuit into one network. `backpropagation.py` writes that network's gradient as an ONNX graph,
from the rules in `derivatives.py`. `kinks.py` finds where a straight path through it bends. `gradient_check.py`, in the
folder above, holds the result against finite differences.
"""
