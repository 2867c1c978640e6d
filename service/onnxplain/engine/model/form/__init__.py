"""The form of a model: sums of trees, terms or hidden units, and the link that leads from them to the output.

`onnx/cutting.py` cuts the graph at its curved operators, `algebra.py` simplifies what they do, and `reading.py` turns
the result into bodies and a link. `subgraphs.py` holds those against onnxruntime.
"""
