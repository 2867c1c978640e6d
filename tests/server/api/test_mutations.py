"""Damaged copies of our own models, specs and tables get a 4xx that names a cause, or work. None ends a worker."""

import io
import json
import os
import random

import numpy as np
import onnx
import polars as pl
import pytest

from onnxplain import demo
from onnxplain.onnx_files import walk
from tests import graphs
from tests.server.api.samples import call

# Raise it for a long pass.
ROUNDS = int(os.environ.get("ONNXPLAIN_FUZZ_EXAMPLES", "40"))
ODD_NUMBERS = [0, 1, -1, 2, 7, 10**6, 2**31 - 1]
ODD_VALUES = [
    None,
    "",
    "x",
    "income",
    True,
    [],
    {},
    ["income"],
    [[]],
    {"en": 1},
    0,
    -1,
    0.5,
    1e-300,
    1e308,
    10**30,
    "1/0",
]
ODD_CELLS = [b"", b'"', b"\0", b"\xff", b"nan", b"-inf", b"1e999", b"1,5", b";", b"\n", b"9" * 400, b"=1+1", b"income"]


@pytest.fixture(scope="module")
def samples():
    """Each model's files, and a record for it."""
    draws, (model, background, spec) = np.random.default_rng(0), demo.build()
    plain = {"background": b"x1,x2,x3\n0,1,2\n3,1,0\n2,4,1\n", "spec": b"{}"}
    trees = graphs.ensemble([graphs.random_tree(draws, 3, 3) for _ in range(3)], 3, classifier=True)
    network = graphs.network(graphs.random_layers(draws, [3, 4, 2]), last="Softmax")
    loans = {"model": model, "background": b"\n".join(background.splitlines()[:30]), "spec": spec}
    record = {"x1": 1, "x2": 2, "x3": 3}
    return [(loans, demo.APPLICANT), (plain | {"model": trees}, record), (plain | {"model": network}, record)]


def damage_bytes(content, draw):
    start = draw.randrange(len(content))
    rest = b"" if draw.random() < 0.1 else content[start + draw.choice([1, 1, 1, 0, 9]) :]
    return content[:start] + draw.randbytes(1) + rest


def damage_graph(content, draw):
    """Change one field and leave the file well formed, so that the damage gets past the parser."""
    model = onnx.load_model_from_string(content)
    part, field, value = draw.choice([(part, *entry) for part in walk(model) for entry in part.ListFields()])
    odd = {
        int: ODD_NUMBERS,
        float: [0.0, np.nan, np.inf, -3e38],
        str: ["", "X", "Add", "ai.onnx.ml"],
        bytes: [b"", b"LEAF", b"\xff"],
    }
    choices = None if field.enum_type else odd.get(type(value[0] if field.is_repeated else value))
    if choices and field.is_repeated and draw.random() < 0.8:
        value[draw.randrange(len(value))] = draw.choice(choices)
    elif field.is_repeated:
        del value[draw.randrange(len(value))]
    elif choices:
        setattr(part, field.name, draw.choice(choices))
    else:
        part.ClearField(field.name)
    return model.SerializeToString()


def damage_spec(content, draw):
    def places(node):
        for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
            yield node, key
            yield from places(node[key])

    node, key = draw.choice(list(places(spec := json.loads(content))))
    node[key] = draw.choice(ODD_VALUES)
    return json.dumps(spec).encode()


def damage_cell(content, draw):
    rows = [line.split(b",") for line in content.splitlines()]
    (row := draw.choice([rows[0], *rows[:5]]))[draw.randrange(len(row))] = draw.choice(ODD_CELLS)
    return b"\n".join(map(b",".join, rows))


def damage_table(content, draw):
    draw.choice([pl.DataFrame.write_parquet, pl.DataFrame.write_ndjson, pl.DataFrame.write_excel])(
        pl.read_csv(content), file := io.BytesIO()
    )
    return damage_bytes(file.getvalue(), draw)


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("model", damage_bytes),
        ("model", damage_graph),
        ("spec", damage_spec),
        ("background", damage_cell),
        ("background", damage_table),
    ],
)
def test_a_damaged_file_is_refused_by_its_cause_or_works(demo_server, samples, part, damage):
    failures, statuses = [], set()
    for seed in range(ROUNDS):
        draw = random.Random(seed)
        files, record = samples[0] if part == "spec" else draw.choice(samples)
        responses = [upload := demo_server.upload(**files | {part: damage(files[part], draw)})]
        if upload.status_code == 201:
            model = upload.json()["id"]
            responses += [call(demo_server, model, "attributions", record, method={"budget": 2000})]
            responses += [call(demo_server, model, "decisions", record, baseline="background")]
            demo_server.client.delete(f"/v1/models/{model}")
        statuses.add(upload.status_code)
        # `unsafe_model` is what is left when a worker crashed, hung or raised.
        failures += [(seed, one.text) for one in responses if one.status_code >= 500 or '"unsafe_model"' in one.text]
    assert failures == []
    assert 422 in statuses
