"""The versions that a result depends on, read without loading the libraries."""

from importlib.metadata import version

ENGINE = version("onnxplain")
LIBRARIES = {name: version(name) for name in ("onnxruntime", "highspy", "numpy")}
