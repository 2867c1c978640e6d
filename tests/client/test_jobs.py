"""Uploads, jobs and reports through the client."""

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest

from onnxplain import Client, Explainer
from onnxplain.aggregate.importance import importance
from onnxplain.client import progress
from onnxplain.contract.results import PER_CALL_FIELDS
from onnxplain.errors import Conflict, InvalidModel, InvalidRecords, InvalidRequest, InvalidTable, NotApplicable
from tests import graphs
from tests.client.models import GRID, new_name, numbered, scorer


@pytest.fixture(scope="module")
def remote(client):
    return client.model("demo")


def test_an_explainer_its_folder_and_its_files_are_one_model(client, tmp_path):
    local = scorer(7.0)
    name = new_name()
    assert client.upload(local, name=name).info.id == client.model(name).info.id == local.info.id
    local.save(tmp_path)
    assert client.upload(tmp_path).info.id == local.info.id
    check = GRID.assign(prediction=7 * GRID["x1"] - GRID["x2"])
    graph = onnx.load_from_string(local.files.model)
    checked = client.upload(graph, GRID.astype(object), tmp_path / "spec.json", check=check)
    assert (checked.info.id, checked.info.export_check) == (local.info.id, "passed")
    assert name in next(model.names for model in client.models() if model.id == local.info.id)
    with pytest.raises(InvalidRequest, match="brings all its files"):
        client.upload(local, spec={})


def test_a_dictionary_goes_out_and_comes_back_as_a_revision(client):
    local = scorer(9.0)
    remote = client.upload(local, name=new_name())
    assert remote.dictionary().equals(local.dictionary())
    table = remote.dictionary().with_columns(label=pl.Series(["=Debt, 1.234", "Savings"]))
    expected = Explainer(local.files.model, GRID, local.files.spec, dictionary=table).info.id
    assert remote.revise(dictionary=table.to_pandas()).info.id == expected != remote.refresh().id
    assert client.upload(local.files.model, GRID, local.files.spec, dictionary=table).info.id == expected
    remote.revise(dictionary=table, name=remote.name)
    assert remote.attribute({"x1": 9, "x2": 14})[0].attributions[0].label == "=Debt, 1.234"
    assert remote.revise(background=GRID.head(120)).info.background.rows == 120


def test_weights_are_sent_from_beside_the_model(client, tmp_path):
    graph = onnx.load_from_string(graphs.linear([5, 2]))
    onnx.save(graph, tmp_path / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    assert client.upload(tmp_path / "net.onnx").predict([1, 1]).outputs.tolist() == [7]


def test_a_failed_check_is_an_invalid_model(client):
    with pytest.raises(InvalidModel) as caught:
        client.upload(graphs.linear([11, 3]), GRID, check=GRID.assign(prediction=1.0))
    assert (type(caught.value), caught.value.code) == (InvalidModel, "export_mismatch")


def test_a_job_gives_the_explainers_table_with_the_index_and_each_bad_rows_error(remote, loans, applicants):
    frame = applicants.assign(housing=applicants["housing"].mask(applicants.index == "A2", "rnet"))
    job = remote.submit("decisions", frame, count=1, baseline=applicants.head(20))
    expected = loans.decide(applicants.drop("A2"), count=1, baseline=applicants.head(20))
    table = job.to_pandas()
    assert table["error"].dropna().index.tolist() == ["A2"]
    answered = table.drop("A2")[list(expected.columns())]
    pd.testing.assert_frame_equal(answered, expected.to_pandas(), check_dtype=False, check_exact=True)
    assert job.to_polars()["case"].to_list() == frame.index.tolist()
    first, _, error, *_ = job.results()
    assert first.reasons == expected[0].reasons and first.output == expected[0].output
    assert (type(error), error.faults[0].record) == (InvalidRecords, 2)
    assert repr(job).endswith("decisions, done, 40 of 40 rows, 1 failed>")
    assert sum(part.rows for part in job.summary(by="housing").slices) == 39
    assert remote.submit("decisions", frame, count=1, baseline=applicants.head(20)).id == job.id


def test_a_job_takes_a_search_in_place_of_records(client):
    model = client.upload(scorer(), name="searched")
    decided = model.decide(numbered(3), retain=True, count=0)
    table = model.submit("predictions", retained={"from": "2020-01-01"}).to_pandas()
    assert table["retained_id"].tolist() == [decision.retained_id for decision in decided]


def test_a_job_takes_an_array_and_per_record_lists_and_is_found_by_its_id(client):
    rows = numbered(1_200).to_numpy()
    job = client.upload(scorer()).submit("decisions", rows, scores=-rows[:, 1], count=0)
    results = list(client.job(job.id).results())
    assert [result.output.value for result in results] == (-rows[:, 1]).tolist()
    expected = scorer().decide(rows[-1], scores=[-1_199], count=0)[0]
    assert results[-1].model_dump(exclude=PER_CALL_FIELDS) == expected.model_dump(exclude=PER_CALL_FIELDS)


def test_a_report_is_the_one_made_in_this_process(remote, loans, applicants):
    report = remote.report("importance", applicants, label="defaulted", repeats=2)
    assert report == importance(loans, applicants, label="defaulted", repeats=2)
    assert "<img" in report._repr_html_()
    with pytest.raises(InvalidRequest, match="Did you mean 'importance'"):
        remote.report("importanse", applicants)
    with pytest.raises(InvalidTable, match="lacks 'age'"):
        remote.report("importance", applicants.drop(columns="age"), label="defaulted")
    with pytest.raises(NotApplicable):
        remote.submit("offers", applicants, maximise="age")


def test_a_reference_is_a_second_table_or_an_option_as_the_report_has_it(client):
    model = client.upload(scorer())
    drift = model.report("drift", GRID.assign(x1=GRID["x1"] + 3), reference=GRID.assign(x1=GRID["x1"] + 1))
    assert drift.shift == pytest.approx(4)
    fairness = model.report("fairness", GRID.assign(side=["a", "b"] * 75), group="side", reference="b")
    assert {group.name: group.rows for group in fairness.groups} == {"a": 75, "b": 75}
    assert "<table" in fairness._repr_html_()


def test_another_model_is_given_as_itself_or_by_name(client):
    model = client.upload(scorer())
    assert model.report("comparison", GRID, against=model) == model.report("comparison", GRID, against=model.name)


def test_waiting_ends_at_a_time_limit_a_cancellation_or_a_failure(client, remote, applicants):
    job = remote.submit("counterfactuals", pd.concat([applicants] * 500))
    with pytest.raises(TimeoutError):
        job.wait(timeout=0)
    assert job.cancel().state == "cancelled"
    with pytest.raises(Conflict, match="cancelled"):
        job.to_pandas()
    job.delete()
    job = client.upload(scorer()).submit("decisions", numbered(3), scores=np.full(3, 4.0))
    with pytest.raises(InvalidTable, match="No row could be answered"):
        job.wait()
    assert [(type(error), error.code) for error in job.results(partial=True)] == [(Conflict, "score_mismatch")] * 3
    assert job.to_pandas(partial=True)["error"].notna().sum() == 3


@pytest.mark.parametrize("is_shown", [True, False])
def test_a_bar_follows_a_job_and_a_long_frame(demo_server, monkeypatch, capsys, is_shown):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    model = Client(demo_server.url, progress=is_shown, trust_env=False).upload(scorer(), name=new_name())
    model.predict(numbered(3))
    assert capsys.readouterr().err == ""
    model.predict(numbered(1_001))
    model.submit("attributions", numbered(77)).wait()
    shown = capsys.readouterr().err
    assert ("1001/1001" in shown, "77/77" in shown) == (is_shown, is_shown)
