"""A neighbour who sends the heaviest calls that the limits allow, from a process of its own."""

import asyncio
import itertools
import multiprocessing
import os
from collections.abc import Callable
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import orjson
import polars as pl
import uvloop

from benchmarks.load import exchange, request
from onnxplain.contract import limits
from onnxplain.demo.applicants import draw_applicants
from tests import graphs

NETWORK_WIDTH = 25
PAUSE_SECONDS = 0.1  # after a refusal, which is a tenth of what Retry-After asks
LARGEST_BUDGET = {"name": "shapley", "budget": limits.BUDGET}


class Flood(NamedTuple):
    path: str
    body: Callable[[int], bytes]  # for the call with this number
    connections: int = 300  # more than a key's queue holds
    patience: float | None = None  # the seconds after which it hangs up and calls again


def upload_models(server):
    """Add the neighbour's own models to a server that has the demo."""
    rng = np.random.default_rng(0)
    network = graphs.network(graphs.random_layers(rng, [NETWORK_WIDTH, 64, 32, 1]))
    wide = graphs.linear(rng.normal(size=limits.FEATURES))
    for name, graph, rows in (
        ("network", network, _frame(2_000, NETWORK_WIDTH)),
        ("wide", wide, _frame(50, limits.FEATURES)),
    ):
        server.upload(name, model=graph, background=rows.write_csv().encode()).raise_for_status()


def _frame(rows, width):
    return pl.DataFrame(np.random.default_rng(rows).normal(size=(rows, width)), graphs.names(width), orient="row")


@cache
def _records(count, width):
    return orjson.Fragment(_frame(count, width).write_json())


@cache
def _applicants():
    return orjson.Fragment(draw_applicants(limits.RECORDS)[0].write_json())


@cache
def _empty_records():
    return b'{"records":[' + b"{}," * 21_000_000 + b"{}]}"


def _sampled(count):
    return lambda seed: orjson.dumps(
        {"records": _records(count, NETWORK_WIDTH), "method": LARGEST_BUDGET, "seed": seed}
    )


SAMPLED = "/v1/models/network/attributions"
FLOODS = {
    "One record at the largest budget": Flood(SAMPLED, _sampled(1)),
    "1,000 records at the largest budget": Flood(SAMPLED, _sampled(limits.RECORDS)),
    "The same, hanging up after 2 s": Flood(SAMPLED, _sampled(limits.RECORDS), patience=2),
    "1,000 decisions on the frontend's model": Flood(
        "/v1/models/demo/decisions", lambda seed: orjson.dumps({"records": _applicants(), "seed": seed})
    ),
    "1,000 cached decisions": Flood("/v1/models/demo/decisions", lambda _: orjson.dumps({"records": _applicants()})),
    "1,000 records of 2,000 features": Flood(
        "/v1/models/wide/attributions",
        lambda seed: orjson.dumps({"records": _records(limits.RECORDS, limits.FEATURES), "seed": seed}),
        connections=8,
    ),
    "63 MB of empty records": Flood("/v1/models/demo/decisions", lambda _: _empty_records(), connections=8),
    "Jobs at the largest budget": Flood(
        "/v1/models/network/jobs",
        lambda seed: orjson.dumps(
            {
                "task": "attributions",
                "records": _records(limits.RECORDS, NETWORK_WIDTH),
                "method": LARGEST_BUDGET,
                "seed": seed,
            }
        ),
        connections=8,
    ),
}


@contextmanager
def flooding(name, port, key):
    """Yield the counts of the flood's answers, by status. Those that it gave up on, or lost, are under 0."""
    context = multiprocessing.get_context("spawn")
    statuses = context.Array("q", 600, lock=False)
    begun = context.Event()
    process = context.Process(target=_flood, args=(name, port, key, statuses, begun))
    process.start()
    try:
        assert begun.wait(60)
        yield statuses
    finally:
        process.kill()
        process.join()


def _flood(name, port, key, statuses, begun):
    flood = FLOODS[name]
    numbers = itertools.count()

    async def call_until_lost():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            while True:
                async with asyncio.timeout(flood.patience):
                    status, _ = await exchange(reader, writer, request(flood.path, flood.body(next(numbers)), key))
                statuses[status] += 1
                if status >= 400:
                    await asyncio.sleep(PAUSE_SECONDS)
        finally:
            writer.transport.abort()

    async def connection():
        while True:
            with suppress(OSError, asyncio.IncompleteReadError):
                await call_until_lost()
            statuses[0] += 1
            await asyncio.sleep(PAUSE_SECONDS)

    async def run():
        await asyncio.gather(*(connection() for _ in range(flood.connections)))

    flood.body(0)
    os.nice(10)  # A real neighbour has a machine of its own.
    begun.set()
    uvloop.run(run())
