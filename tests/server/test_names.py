"""A replica that loses both the database and the store, just as a name changes."""

import asyncio

import pytest

from onnxplain.errors import Unavailable
from onnxplain.server.names import TRUST_SECONDS, Names
from onnxplain.storage.targets import Targets


class Reader:
    """Its last answer before the outage is to the question named `last`."""

    def __init__(self):
        self.last = None
        self.is_down = False

    def _answer(self, question, answer):
        if self.is_down:
            raise Unavailable("Out of reach.")
        self.is_down = question == self.last
        return answer

    def read(self):
        return self._answer("read", Targets(1, {"loans": "old"}))

    def has_changed(self, _):
        return self._answer("has_changed", self.last == "has_changed")

    def announce(self):
        return self._answer("announce", None)

    def announced(self):
        return self._answer("announced", 1)


@pytest.mark.parametrize(("last", "knows_of_a_change"), [("read", False), ("has_changed", True), ("announce", True)])
def test_a_replica_that_knows_of_a_change_never_goes_on_with_the_old_model(last, knows_of_a_change):
    async def run():
        reader = Reader()
        names = Names(None, reader, stale_seconds=3_600)
        reader.last = last
        if last == "announce":
            await names.tell_replicas()
        following = asyncio.create_task(names.follow_forever())
        while any(names.reaches.values()):
            await asyncio.sleep(0.01)
        await asyncio.sleep(TRUST_SECONDS)
        (outcome,) = await asyncio.gather(names.current("loans"), return_exceptions=True)
        following.cancel()
        return outcome

    outcome = asyncio.run(run())
    assert isinstance(outcome, Unavailable) if knows_of_a_change else outcome == "old"
