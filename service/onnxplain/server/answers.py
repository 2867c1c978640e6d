"""Send a large answer in pieces, so that it is never copied whole and its memory counts until it has been read."""

from collections.abc import AsyncIterator

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.types import Message, Send

from onnxplain.contract.raw_json import results_object
from onnxplain.server.budget import Share
from onnxplain.server.callers import give_way

PIECE_BYTES = 2**18
SMALL_BYTES = 2**16
_STREAM_BYTES = 2**21  # what a download holds at a time


def results_response(results: list[bytes]) -> Response:
    """Return what `results_object` would hold."""
    size = sum(map(len, results))
    if size <= PIECE_BYTES:
        return Response(results_object(results), media_type="application/json")
    empty = results_object([])
    headers = {"Content-Length": str(len(empty) + size + len(results) - 1)}

    async def pieces() -> AsyncIterator[bytes]:
        piece = bytearray(empty[:-2])
        for index, result in enumerate(results):
            piece += b"," if index else b""
            piece += result
            if len(piece) >= PIECE_BYTES:
                yield bytes(piece)
                piece.clear()
        yield bytes(piece) + empty[-2:]

    return StreamingResponse(pieces(), headers=headers, media_type="application/json")


def hold(share: Share, start: Message) -> None:
    """Count the answer that this message starts, or raise `Busy`."""
    if start["status"] not in (204, 304):
        size = int(dict(start.get("headers", ())).get(b"content-length", _STREAM_BYTES))
        if size > SMALL_BYTES:
            share.hold_answer(size)


async def send_in_pieces(send: Send, message: Message) -> None:
    """Each `send` waits until the client has taken the piece before, so the last one here is empty."""
    body = message["body"]
    for start in range(0, len(body), PIECE_BYTES):
        await send({"type": "http.response.body", "body": body[start : start + PIECE_BYTES], "more_body": True})
        await give_way()
    await send({**message, "body": b""})
