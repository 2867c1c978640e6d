"""Limits on models, requests and files, each set above real use."""

RECORDS = 1_000
ANSWER_BYTES = 256 * 2**20
FEATURES = 2_000
CLASSES = 1_000
BACKGROUND_ROWS = 100_000
GRAPH_NODES = 50_000
SPARSE_ELEMENTS = 100_000_000
TREE_NODES = 5_000_000
TREE_DEPTH = 1_000
BUDGET = 10_000_000
EXPRESSION_LENGTH = 1_000

# Users' files
COLUMNS = 5_000
ROWS = 20_000_000
# What a file may hold once it is unpacked: one that is read in pieces, and one that is read whole.
STREAMED_BYTES = 16 * 2**30
WHOLE_BYTES = 512 * 2**20
JSON_BYTES = 128 * 2**20
WORKBOOK_CELLS = 30_000_000
LINE_LENGTH = 2**20
# The size of a piece, which is what reading keeps in memory.
PIECE_CELLS = 500_000
PIECE_BYTES = 2**24


def piece_rows(width: int) -> int:
    return PIECE_CELLS // max(width, 1)
