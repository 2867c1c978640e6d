import numpy as np
import pytest
from pytest import approx

from onnxplain import Explainer
from onnxplain.errors import InvalidRecords, InvalidRequest
from tests import graphs

RANDOM = np.random.default_rng(0)
BACKGROUND, ROWS = RANDOM.normal(size=(2, 4, 3))


def case(outputs, last):
    graph = graphs.network(graphs.random_layers(np.random.default_rng(0), [3, 8, outputs]), "Tanh", last)
    return graph, Explainer(graph, graphs.records(BACKGROUND), graphs.spec(3))


@pytest.mark.parametrize(
    ("outputs", "last", "labels"),
    [
        (1, "Sigmoid", [1, 0, 0, 1]),
        (2, "Softmax", [0, 1, 0, 0]),
        (3, "Softmax", [2, 0, 1, 2]),
        (1, None, [2.5, -1, 0, 2.5]),
    ],
)
def test_each_record_is_explained_by_the_loss_on_its_own_label(outputs, last, labels):
    graph, explainer = case(outputs, last)
    batch = explainer.attribute(ROWS, scale="loss", labels=labels)
    for result, values, row, label in zip(batch, batch.values, ROWS, labels, strict=True):

        def loss(rows, label=label):
            output = graphs.onnxruntime_function(graph, label if outputs > 1 else 0)(rows)
            return -np.log(1 - output if (outputs, label) == (1, 0) else output) if last else (output - label) ** 2

        assert values == approx(graphs.brute_force_shapley(loss, row, BACKGROUND), abs=1e-5)
        assert (result.output.value, result.baseline.value) == approx(
            (loss([row])[0], loss(BACKGROUND).mean()), abs=1e-5
        )
        assert (result.output.scale, result.provenance.request["labels"]) == ("loss", [label])


def test_every_method_gives_a_record_the_same_loss_result_alone_as_among_other_labels():
    _, explainer = case(1, "Sigmoid")
    for method in [{"interactions": True}, *({"name": name} for name in explainer.info.methods)]:
        batch = explainer.attribute(ROWS, method=method, scale="loss", labels=[1, 0, 1, 0])
        assert batch[1] == explainer.attribute(ROWS[1], method=method, scale="loss", labels=[0])[0]
        none = explainer.attribute([], method=method, scale="loss", labels=[])
        assert none.columns().keys() == batch.columns().keys()


def test_wrong_labels_are_named():
    _, explainer = case(1, "Sigmoid")
    with pytest.raises(InvalidRecords, match="classes") as caught:
        explainer.attribute(ROWS, scale="loss", labels=[1, "bad", 0, 2])
    assert [fault.record for fault in caught.value.faults] == [1, 3]
    for options in ({"scale": "loss"}, {"labels": [0] * 4}, {"scale": "loss", "labels": [0]}):
        with pytest.raises(InvalidRequest, match="labels"):
            explainer.attribute(ROWS, **options)
