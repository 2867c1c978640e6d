"""The dictionary: a spec's features and groups as a table, with a row for each feature."""

from onnxplain.tables.dictionary.merging import with_dictionary
from onnxplain.tables.dictionary.reading import Dictionary, read_dictionary
from onnxplain.tables.dictionary.writing import dictionary_of

__all__ = ["Dictionary", "dictionary_of", "read_dictionary", "with_dictionary"]
