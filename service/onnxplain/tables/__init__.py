"""Users' files in and out."""

from onnxplain.tables.numbers import DecimalMark
from onnxplain.tables.reading import Source, few_records, read_pieces, read_table
from onnxplain.tables.table import Table

__all__ = ["DecimalMark", "Source", "Table", "few_records", "read_pieces", "read_table"]
