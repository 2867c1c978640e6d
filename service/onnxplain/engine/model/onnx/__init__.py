"""Reading, analysing and running an ONNX graph."""
