"""An explainer, and what it returns, cross to another process whole."""

import copy
import io
import multiprocessing
import pickle

import joblib
import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest

from onnxplain import Explainer, demo
from onnxplain.errors import InvalidRecords
from tests import graphs
from tests.client.models import GRID, assert_same_batch

FILES = demo.build()
LOANS = Explainer(*FILES)
FRAME = pd.read_csv(io.BytesIO(FILES.background))
CHECK = GRID.assign(prediction=2.0 * GRID["x1"] - GRID["x2"])


def again(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize(
    "background",
    [
        None,
        FILES.background,
        FRAME.astype({"housing": "category"}),
        FRAME.astype(object),
        FRAME.to_dict("records"),
        FRAME.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False).encode(),
    ],
    ids=["none", "csv", "categories", "objects", "records", "European csv"],
)
def test_a_pickled_explainer_is_the_same_model(background):
    explainer = Explainer(FILES.model, background, FILES.spec)
    assert again(explainer).info == explainer.info


def test_the_files_are_as_they_were_loaded_and_hold_no_other_column(tmp_path):
    background = GRID.astype(float).assign(applicant="Ada")
    path = tmp_path / "check.csv"
    CHECK.assign(applicant="Ada").to_csv(path, index=False)
    explainer = Explainer(graphs.linear([2, -1]), background, graphs.spec(2), check=path)
    background.iloc[:, 0] = 7.0
    path.unlink()
    assert again(explainer).info == explainer.info
    assert explainer.info.export_check == "passed"
    assert pl.read_parquet(explainer.files.background).columns == ["x1", "x2"]
    assert pl.read_parquet(explainer.files.check).columns == ["x1", "x2", "prediction"]


def test_weights_and_an_array_as_the_background_go_along(tmp_path):
    graph = onnx.load_from_string(graphs.linear([2, -1]))
    onnx.save(graph, tmp_path / "model.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    explainer = Explainer(tmp_path / "model.onnx", GRID.to_numpy())
    (tmp_path / "w.data").unlink()
    assert copy.deepcopy(explainer).predict([[3, 1]]).outputs.tolist() == [5]


@pytest.mark.parametrize("call", ["predict", "attribute", "counterfactuals", "decide"])
def test_a_batch_pickles_without_its_model(call):
    batch = getattr(LOANS, call)(FRAME.iloc[10:16])
    assert FILES.model[:1_000] not in pickle.dumps(batch)
    assert_same_batch(again(again(batch)), batch)
    assert again(batch[0]) == batch[0]


def test_joblib_and_multiprocessing_take_an_explainer_and_return_its_batches_and_errors(tmp_path):
    parts = [FRAME.iloc[:5], FRAME.iloc[5:9]]
    expected = LOANS.attribute(FRAME.head(9)).to_pandas()
    joblib.dump(LOANS, tmp_path / "loans.joblib")
    explainer = joblib.load(tmp_path / "loans.joblib")
    batches = joblib.Parallel(n_jobs=2)(joblib.delayed(explainer.attribute)(part) for part in parts)
    pd.testing.assert_frame_equal(pd.concat(batch.to_pandas() for batch in batches), expected, check_exact=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(explainer.attribute, parts[:1]).values, batches[0].values)
        with pytest.raises(InvalidRecords) as caught:
            pool.apply(explainer.predict, [demo.APPLICANT | {"housing": "rnet"}])
    assert [fault.feature for fault in caught.value.faults] == ["housing"]
