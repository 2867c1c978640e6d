"""Parsing in slices gives what parsing whole gives, and counts what the standard library's parser finds."""

import json
import random

import pytest
from pydantic_core import from_json

from onnxplain.contract.json_slices import Builder, Counts, scan
from onnxplain.errors import InvalidRequest, OverLimit

PLENTY = Counts(10**6, 10**6, 10**6)
TEXTS = ["", "a", "b", "\\", '"', '\\"', "],[", "{,}:", "é,😀", "\\\\"]


def draw(rng, depth=0):
    """Return JSON text, in which names may repeat."""
    kind = rng.choice("lo" if depth == 0 else "losn" if depth < 4 else "sn")
    if kind in "sn":
        return json.dumps(rng.choice(TEXTS if kind == "s" else [0, 1.5, None, True]), ensure_ascii=False)
    items = [draw(rng, depth + 1) for _ in range(rng.randrange(6))]
    if kind == "l":
        return f"[{' , '.join(items)}]"
    return "{" + ",".join(f"{json.dumps(rng.choice(TEXTS))}: {item}" for item in items) + "}"


def in_slices(text, size, most=PLENTY):
    builder = Builder(text)
    for piece in scan(text, most, size):
        builder.add(piece)
    return builder.value


def test_slices_give_the_same_value_in_the_same_order():
    rng = random.Random(0)
    for _ in range(300):
        text = draw(rng).encode()
        assert repr(in_slices(text, rng.randrange(1, 60))) == repr(json.loads(text))


def test_damaged_text_is_refused_exactly_when_it_is_refused_whole():
    rng = random.Random(1)
    for _ in range(1000):
        text = bytearray(draw(rng).encode())
        place = rng.randrange(len(text))
        text[place : place + rng.randrange(2)] = rng.choice([b"", *(bytes([byte]) for byte in b',:[]{}"\\')])
        try:
            expected = from_json(text)
        except ValueError:
            with pytest.raises(InvalidRequest, match="Invalid JSON"):
                in_slices(text, rng.randrange(1, 60))
        else:
            assert in_slices(text, rng.randrange(1, 60)) == expected


def longest(value, kind):
    """Objects are tuples of their values."""
    if not isinstance(value, list | tuple):
        return 0
    return max([len(value) if type(value) is kind else 0, *(longest(one, kind) for one in value)])


def test_the_limits_on_lengths_are_exact_at_any_depth():
    rng = random.Random(2)
    for _ in range(150):
        text = draw(rng).encode()
        value = json.loads(text, object_pairs_hook=lambda pairs: tuple(one for _, one in pairs))
        most = Counts(max(1, longest(value, list)), max(1, longest(value, tuple)), 10**6)
        size = rng.randrange(1, 200)
        list(scan(text, most, size))
        for name in ("items", "fields"):
            if getattr(most, name) > 1:
                with pytest.raises(OverLimit, match=name):
                    list(scan(text, most._replace(**{name: getattr(most, name) - 1}), size))
