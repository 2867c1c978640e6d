"""An SVG document. It is built as a tree, so whatever users wrote stays text."""

import re
from functools import lru_cache
from importlib.resources import files
from unicodedata import east_asian_width
from xml.etree.ElementTree import Element, SubElement, tostring

LINE = 17
MARGIN = 12
GAP = 10
_STYLE = (files(__package__) / "chart.css").read_text()
_NOT_IN_XML = re.compile("[\x00-\x1f\ufffe\uffff]")
# What a line should not break within: a word, or a Chinese character, with its punctuation and the space after it.
_PIECE = re.compile(r"（?(?:[!-\u2e7f]+|\S)[，。；：、）]*\s*")


class Canvas:
    def __init__(self, title: str, description: str, locale: str, width: int) -> None:
        self.width = width
        self._root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "class": "chart", "role": "img"})
        self._root.set("lang", locale)
        self.add("title", title)
        self.add("desc", description)
        self.add("style", _STYLE)
        self.add("rect", kind="paper", width="100%", height="100%")

    def add(
        self,
        tag: str,
        text: str | None = None,
        *,
        kind: str = "",
        parent: Element | None = None,
        **attributes: float | str,
    ) -> Element:
        """`kind` is the element's classes in chart.css."""
        written = {name: value if isinstance(value, str) else f"{value:.1f}" for name, value in attributes.items()}
        element = SubElement(self._root if parent is None else parent, tag, written | ({"class": kind} if kind else {}))
        element.text = text and _NOT_IN_XML.sub(" ", text)
        return element

    def path(self, kind: str, *steps: str | float) -> None:
        self.add("path", kind=kind, d=" ".join(step if isinstance(step, str) else f"{step:.1f}" for step in steps))

    def text(self, text: str, x: float, top: float, room: float, kind: str = "", lines: int = 6) -> float:
        """Write text, wrapped to `room` pixels, and return where it ends. What is cut off shows on pointing."""
        wrapped = _wrap(text[: 200 * lines], room)
        for index, line in enumerate(wrapped[:lines]):
            top += LINE
            is_cut = index == lines - 1 and len(wrapped) > lines
            element = self.add("text", f"{line[:-2]}…" if is_cut else line, kind=kind, x=x, y=top - 4)
            if is_cut:
                self.add("title", text, parent=element)
        return top

    def finish(self, height: float) -> str:
        size = {"width": str(self.width), "height": f"{height:.0f}", "viewBox": f"0 0 {self.width} {height:.0f}"}
        self._root.attrib |= size
        return tostring(self._root, "unicode")


def text_width(text: str) -> float:
    return sum(map(_letter_width, text))


@lru_cache(4096)
def _letter_width(letter: str) -> float:
    """SVG cannot wrap text, and we cannot measure the reader's font. These are generous widths, in pixels."""
    if east_asian_width(letter) in "WF" or letter in "MWmw%@…→":
        return 13
    return 4.2 if letter in "fijlrt .,:;'()" else 9.8 if letter.isupper() else 7.5


def _wrap(text: str, room: float) -> list[str]:
    lines = [""]
    used = 0.0
    for word in _PIECE.findall(text):
        for piece in [word] if text_width(word.rstrip()) <= room else word:
            if used + text_width(piece.rstrip()) > room:
                lines = [*lines, ""]
                used = 0
            lines[-1] += piece
            used += text_width(piece)
    return [line.rstrip() for line in lines if line]
