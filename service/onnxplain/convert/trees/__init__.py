"""Tree ensembles."""

from onnxplain.convert.converter import Converter

CONVERTERS: dict[str, Converter] = {}
