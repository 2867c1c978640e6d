"""Limits on users' files, each set above real use."""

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
