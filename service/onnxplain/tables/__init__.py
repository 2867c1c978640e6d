"""Users' files in and out."""

from onnxplain.tables.reading import Source, read_pieces, read_table
from onnxplain.tables.table import Table

__all__ = ["Source", "Table", "read_pieces", "read_table"]
