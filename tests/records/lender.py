"""A service with keys and two replicas, and short ways to call it."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx

from onnxplain.server.keys import Role, add_key
from onnxplain.storage.database import Database
from tests import graphs
from tests.servers import serve

APPROVED = {"x1": 0, "x2": 4}
DECLINED = {"x1": 9, "x2": 1}
BACKGROUND = ("x1,x2\n" + "".join(f"{x1},{x2}\n" for x1 in range(5) for x2 in range(20))).encode()
LIMITS = {"admin": None, "auditor": None, "blank": [""]}
LIMITS |= {name: [name] for name in ("loans", "cards", "early", "late", "motor")}
_numbers = itertools.count(1)


def new_name():
    return f"name-{next(_numbers)}"


def new_files(code="R1"):
    """A model unlike any before it: about 2·x1 − x2, which approves below 5."""
    first = {"min": 0, "max": 10, "action": {"step": 1}, "reasons": {"high": {"code": code, "text": "x1 is high"}}}
    spec = {"decision": {"approve_if": "<", "threshold": 5}, "features": {"x1": first}}
    model = graphs.linear([2 + next(_numbers) / 4096, -1])
    return {"model": model, "background": BACKGROUND, "spec": json.dumps(spec).encode()}


def ok(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


def problem(response):
    return response.status_code, response.json().get("code") if response.is_error else None


def ids(results):
    return [result["retained_id"] for result in results]


def at_once(*calls):
    """Start the calls together, and return what each gives."""
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))


class Caller(httpx.Client):
    """One key's holder, at one replica."""

    def __init__(self, server, secret=None):
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        super().__init__(base_url=server.url, headers=headers, timeout=120, trust_env=False, verify=False)

    def upload(self, name=None, files=None):
        return self.post("/v1/models", files=files or new_files(), data={"name": name} if name else None)

    def add(self, name=None, files=None):
        return ok(self.upload(name, files))["id"]

    def promote(self, name, model_id):
        return self.put(f"/v1/names/{name}", json={"id": model_id})

    def ask(self, model, records=(DECLINED,), task="decisions", once=None, **options):
        body = {"records": list(records), "retain": True, **options}
        headers = {} if once is None else {"Idempotency-Key": once}
        return self.post(f"/v1/models/{model}/{task}", content=json.dumps(body), headers=headers)

    def retain(self, model, *arguments, **options):
        return ok(self.ask(model, *arguments, **options))["results"]

    def read(self, result_id):
        return self.get(f"/v1/explanations/{result_id}")

    def erase(self, result_id):
        return self.delete(f"/v1/explanations/{result_id}")

    def search(self, **filters):
        headers = {"Content-Type": "application/json"}
        return self.post("/v1/explanations/search", content=json.dumps(filters), headers=headers)

    def found(self, **filters):
        page = ok(self.search(**filters))
        assert (page["damaged"], page["next"]) == ([], None)
        return ids(page["results"])

    def counted(self, model):
        return sum(period["count"] for period in ok(self.get(f"/v1/models/{model}/trends"))["periods"])

    def events(self, limit=1_000):
        events = []
        after = ""
        while after is not None:
            page = ok(self.get("/v1/events", params={"after": after, "limit": limit}))
            events += page["events"]
            after = page["next"]
        return events


class Lender:
    """`admin` has every model, at the first replica; `far` is the same key at the second."""

    def __init__(self, folder, database_url):
        self.database_url = database_url
        self._keys_file = folder / "keys.json"
        self._secrets = {name: add_key(self._keys_file, name, list(Role), limit) for name, limit in LIMITS.items()}
        self._secrets["reader"] = add_key(self._keys_file, "reader", [Role.READ], None)
        self._secrets["explainer"] = add_key(self._keys_file, "explainer", [Role.EXPLAIN], None)
        variables = {"ONNXPLAIN_DATABASE_URL": database_url, "ONNXPLAIN_KEYS_FILE": self._keys_file}
        self.replicas = [serve(folder, **variables) for _ in range(2)]
        self.data_dir = self.replicas[0].data_dir
        self.admin = self.key("admin")
        self.far = Caller(self.replicas[1], self._secrets["admin"])

    @contextmanager
    def running(self):
        try:
            at_once(*(replica.start for replica in self.replicas))
            yield self
        finally:
            for replica in self.replicas:
                replica.kill()

    def key(self, name):
        return Caller(self.replicas[0], self._secrets[name])

    def new_key(self, limit):
        """The service takes up to a second to see it."""
        return Caller(self.replicas[0], add_key(self._keys_file, new_name(), list(Role), limit))

    @contextmanager
    def sql(self):
        """Write to the database behind the service's back."""
        database = Database(self.database_url or self.data_dir / "records.sqlite")
        with closing(database), database.write() as connection:
            yield connection
