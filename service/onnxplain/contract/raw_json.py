"""Put JSON together from parts that are JSON already, so that a result is serialised only once."""

from collections.abc import Iterable


def merge_objects(first: bytes, second: bytes) -> bytes:
    """Return one object with the fields of both. Each must have a field, and no space outside its braces."""
    return b"%s,%s" % (first[:-1], memoryview(second)[1:])


def results_object(results: Iterable[bytes]) -> bytes:
    """Return an object whose one field, `results`, lists these values."""
    return b'{"results":[%s]}' % b",".join(results)
