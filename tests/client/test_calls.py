"""A service's model answers as an explainer of the same files does, whatever it is given."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from onnxplain import Explainer, demo
from onnxplain.errors import Conflict, InvalidRecords, InvalidRequest, InvalidTable, NotFound, OnnxplainError
from tests import graphs
from tests.client.models import assert_same_batch, numbered, scorer
from tests.servers import environment

RANDOM = np.random.default_rng(0)
POINTS = pd.DataFrame(RANDOM.normal(size=(120, 3)), columns=graphs.names(3))


@pytest.fixture(scope="module")
def remote(client):
    return client.model("demo")


@pytest.fixture(scope="module")
def smooth(client):
    spec = {"groups": {"pair": {"features": ["x1", "x3"]}}}
    local = Explainer(graphs.formula("Tanh(x1 * x2) + x3 * x3", 3), POINTS, spec)
    return client.upload(local), local


@pytest.mark.parametrize(
    ("call", "options"),
    [
        ("predict", {}),
        ("predict", {"scale": "logit", "locale": "es-MX"}),
        ("attribute", {}),
        ("attribute", {"grouped": True, "method": {"interactions": True}, "compare_baselines": ["median", "approved"]}),
        ("attribute", {"scale": "loss", "labels": np.arange(40) % 2, "method": {"budget": 3_000}}),
        ("counterfactuals", {"count": 2, "frozen": ["income"]}),
        ("decide", {"count": 1, "locale": "zh"}),
        ("decide", {"count": 0}),
        ("offers", {"maximise": "loan_amount", "over": {"guarantor": ["no", "yes"]}}),
    ],
)
def test_each_call_gives_the_explainers_batch(remote, loans, applicants, call, options):
    assert_same_batch(getattr(remote, call)(applicants, **options), getattr(loans, call)(applicants, **options))


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    "method",
    [
        {"algorithm": "sampling", "budget": 2_000},
        {"replacement": "conditional", "budget": 2_000},
        {"name": "integrated_gradients"},
        {"name": "integrated_gradients", "budget": 1_500},
        {"name": "gradient"},
        {"name": "gradient_x_input"},
        {"name": "smoothgrad"},
        {"name": "occlusion"},
        {"name": "occlusion", "budget": 100},
        {"name": "occlusion", "replacement": "conditional"},
        {"name": "surrogate"},
    ],
    ids=str,
)
def test_each_method_gives_the_explainers_columns(smooth, method, grouped):
    grouped = grouped and method.get("name") not in ("gradient", "smoothgrad")
    remote, local = (model.attribute(POINTS.head(4), method=method, grouped=grouped) for model in smooth)
    assert_same_batch(remote, local)


@pytest.mark.parametrize("call", ["predict", "attribute", "counterfactuals", "decide"])
def test_no_records_give_an_empty_batch(remote, loans, applicants, call):
    assert_same_batch(getattr(remote, call)(applicants.head(0)), getattr(loans, call)(applicants.head(0)))


def kinds_of_records(frame, explainer):
    features = frame[[feature.name for feature in explainer.info.features]]
    coded = features.assign(
        **{
            feature.name: features[feature.name].map({name: code for code, name in enumerate(feature.categories)})
            for feature in explainer.info.features
            if feature.categories
        }
    )
    untidy = features.drop(columns="debt_ratio").rename(columns=lambda name: name.upper().replace("_", " "))
    return {
        "records": lambda: features.to_dict("records"),
        "one record": lambda: demo.APPLICANT,
        "row": lambda: frame.iloc[3],
        "categories": lambda: frame.astype({"housing": "category"}).convert_dtypes(),
        "long": lambda: pd.concat([frame, frame]),
        "untidy": lambda: untidy.assign(HOUSING=" " + untidy["HOUSING"].str.title()),
        "objects": lambda: features.to_numpy(),
        "texts": lambda: features.to_numpy().astype(str),
        "codes": lambda: coded.to_numpy(float),
        "iterator": lambda: features.itertuples(index=False),
        "lazy": lambda: pl.from_pandas(frame).lazy(),
        "csv": lambda: frame.to_csv().encode(),
        "open European csv": lambda: io.StringIO(frame.to_csv(sep=";", decimal=",")),
    }


def test_every_kind_of_records_is_read_as_the_explainer_reads_it(remote, loans, applicants):
    for make in kinds_of_records(applicants, loans).values():
        assert_same_batch(remote.predict(make()), loans.predict(make()))
        remote_values, local_values = (
            model.attribute(demo.APPLICANT, baseline=make()).values for model in (remote, loans)
        )
        assert remote_values.tolist() == local_values.tolist()


def test_codes_context_and_unseen_categories_are_read_as_the_explainer_reads_them(client):
    spec = {
        "decision": {"approve_if": "<", "threshold": 3},
        "features": {
            "x1": {"codes": {"1": 0, "2": 1, "3": 2}},
            "x2": {"codes": {"a": 0, "b": 1}, "unknown": "missing"},
        },
        "context": {
            "cap": {},
            "channel": {"type": "category", "categories": ["web", "branch"]},
            "note": {"type": "category"},
        },
        "policy": {
            "knockouts": [{"when": when, "code": "K", "reason": "No"} for when in ("cap < 1", "channel = 'web'")]
        },
    }
    graph = graphs.ensemble([graphs.random_tree(np.random.default_rng(1), 2, 3)], 2)
    local = Explainer(graph, pd.DataFrame({"x1": [1, 2, 3] * 60, "x2": ["a", "b", None] * 60}), spec)
    remote = client.upload(local)
    assert remote.info.id == local.info.id
    columns = {
        "x1": [3.0, 1.0, 2.0, 1.0, 1.0],
        "x2": ["B", "new", None, "1", "a "],
        "cap": ["0", "2", "", "1,5", "0"],
        "channel": ["Web ", "branch", None, "web", "branch"],
        "note": ["x", "", None, "7", "y"],
    }
    frame = pd.DataFrame(columns).assign(other=1)
    assert_same_batch(remote.predict(frame), local.predict(frame))
    assert "unknown_category" in remote.predict(frame).columns()["warnings"][1]


def refusal(call):
    with pytest.raises(OnnxplainError) as caught:
        call()
    error = caught.value
    return type(error), error.code, error.status, error.detail, error.faults


BAD_CALLS = {
    "category": lambda model, frame: model.predict(frame.assign(housing=["rnet", *frame["housing"][1:]])),
    "text for a number": lambda model, frame: model.predict(frame.assign(age=[*frame["age"][1:], "old"])),
    "column of text": lambda model, frame: model.predict(frame.assign(age="old")),
    "infinity": lambda model, frame: model.predict(frame.assign(savings=np.inf)),
    "infinity in a record": lambda model, frame: model.predict(demo.APPLICANT | {"savings": np.inf}),
    "wrong derived value": lambda model, frame: model.predict(frame.drop(columns="debt_ratio").assign(Debt_Ratio=9.0)),
    "absent column": lambda model, frame: model.predict(frame.drop(columns="age")),
    "unknown feature": lambda model, frame: model.predict(demo.APPLICANT | {"agee": 1}),
    "no record": lambda model, frame: model.predict([demo.APPLICANT, 3]),
    "narrow array": lambda model, frame: model.predict(np.zeros((2, 3))),
    "keyword": lambda model, frame: model.decide(frame, cuont=1),
    "method": lambda model, frame: model.attribute(frame, method={"name": "gradient"}),
    "budget": lambda model, frame: model.attribute(frame, method={"name": "surrogate", "budget": 1}),
    "baseline": lambda model, frame: model.attribute(frame, baseline=frame.assign(housing="rnet")),
    "scores": lambda model, frame: model.decide(frame, scores=np.full(len(frame), 0.99), count=0),
    "too few scores": lambda model, frame: model.decide(frame, scores=[0.5]),
    "step": lambda model, frame: model.offers(frame, maximise="age"),
    "mark": lambda model, frame: model.predict(frame, decimal_mark=";"),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_an_error_is_the_explainers(remote, loans, applicants, name):
    call = BAD_CALLS[name]
    assert refusal(lambda: call(remote, applicants)) == refusal(lambda: call(loans, applicants))


def test_a_number_that_only_the_background_could_settle_is_not_guessed(remote, loans, applicants):
    few = applicants.head(6).drop(columns="debt_ratio")
    file = few.assign(income=[f"{40 + number}.500" for number in range(6)]).to_csv(float_format="%.0f").encode()
    assert loans.predict(file)[0].provenance.request["records"][0]["income"] == 40_500
    with pytest.raises(InvalidTable, match="decimal_mark"):
        remote.predict(file)
    assert_same_batch(remote.predict(file, decimal_mark=","), loans.predict(file))


@pytest.fixture(scope="module")
def linear(client):
    return client.upload(scorer())


def test_a_long_frame_is_cut_with_its_per_record_options(linear):
    frame = numbered(2_100)
    references = [f"R{number}" for number in range(2_100)]
    batch = linear.decide(frame, scores=-frame["x2"], references=references, count=0)
    assert batch.outputs.tolist() == (-frame["x2"]).tolist()
    assert [batch[at].reference for at in (0, 1_000, -1)] == ["R0", "R1000", "R2099"]
    assert batch.columns().keys() == scorer().decide(frame, scores=-frame["x2"], count=0).columns().keys()
    with pytest.raises(InvalidRequest, match="each of the 2100 records"):
        linear.predict(frame, references=references[1:])


def test_faults_are_numbered_in_the_whole_frame(linear):
    frame = numbered(2_100)
    broken = frame.astype(object)
    broken.loc[[5, 1_000, 2_099], "x1"] = [np.inf, "many", np.inf]
    assert refusal(lambda: linear.predict(broken)) == refusal(lambda: scorer().predict(broken))
    with pytest.raises(InvalidRecords) as caught:
        linear.predict(broken)
    assert [fault.record for fault in caught.value.faults] == [5, 1_000, 2_099]
    with pytest.raises(Conflict) as caught:
        linear.decide(frame, scores=-frame["x2"].mask(frame.index == 1_700, 3), count=0)
    assert [fault.record for fault in caught.value.faults] == [1_700]


@pytest.mark.parametrize(("name", "error"), [("nothing", NotFound), ("..", InvalidRequest), ("a?b#c", NotFound)])
def test_an_unknown_name_is_refused(client, name, error):
    with pytest.raises(error):
        client.model(name)


def test_using_the_client_loads_no_engine(demo_server):
    script = f"""
import sys
from onnxplain import Client
model = Client({demo_server.url!r}, trust_env=False).model("demo")
records = [{demo.APPLICANT!r}] * 2
batch = model.decide(records)
assert batch.to_polars().height == 2 and batch._repr_html_() and batch[0]._repr_html_()
assert model.submit("predictions", records).summary().rows == 2
print(*sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment())
    assert run.returncode == 0, run.stderr
    loaded = run.stdout.split()
    assert "onnxplain.client" in loaded
    heavy = ("onnxplain.engine", "onnxplain.reports", "onnxplain.server", "numba", "onnxruntime", "onnx.", "scipy")
    assert [name for name in loaded if name.startswith(heavy)] == []
