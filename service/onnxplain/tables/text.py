"""The lines of a text file, and their grouping into pieces of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import IO

from onnxplain.contract import limits
from onnxplain.errors import OverLimit


class Lines:
    """Reads a file's lines, and knows how far it has come."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.number = 0
        self.characters = 0

    def __iter__(self) -> Iterator[str]:
        self.file.seek(0)
        self.number = 0
        while line := self.file.readline(limits.LINE_LENGTH + 1):
            self.number += 1
            if len(line) > limits.LINE_LENGTH:
                raise OverLimit(f"Line {self.number} is longer than the limit of {limits.LINE_LENGTH:,} characters.")
            self.characters += len(line)
            yield line

    def pieces[Item](self, rows: Iterable[Item], width: Callable[[], int]) -> Iterator[list[Item]]:
        """Group the rows that are being made of these lines. There is always one piece, which may be empty."""
        piece: list[Item] = []
        start = self.characters
        for row in rows:
            if len(piece) * width() >= limits.PIECE_CELLS or self.characters - start > limits.PIECE_BYTES:
                yield piece
                piece = []
                start = self.characters
            piece.append(row)
        yield piece
