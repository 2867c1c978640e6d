"""HiGHS is shared with whoever else uses it in the process."""

from concurrent.futures import ThreadPoolExecutor

import highspy
import numpy as np
import pytest

from tests import graphs
from tests.engine.counterfactual.test_examples import movable


def advise():
    """Too many points to exhaust, so only the solver can prove it."""
    explainer = movable(graphs.linear([1, 1.3, 0.7, 2.1, 1.7]), 5, 41.05, action={"step": 0.1})
    return explainer.counterfactuals(np.zeros(5), count=1, max_changes=5)[0]


def own_solve(threads):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", threads)
    whole = highs.addIntegral(0, 10)
    highs.addConstr(whole >= 1.5)
    highs.minimize(whole)
    return highs.getModelStatus()


@pytest.mark.parametrize("theirs_first", [True, False])
def test_a_callers_solves_and_ours_leave_each_other_alone(theirs_first):
    def caller():
        if theirs_first:
            assert own_solve(4) == highspy.HighsModelStatus.kOptimal
        answer = advise()
        assert (answer.status, answer.provenance.algorithm) == ("optimal", "additive")
        assert own_solve(4) == highspy.HighsModelStatus.kOptimal

    with ThreadPoolExecutor(1) as fresh_thread:
        fresh_thread.submit(caller).result()


def test_a_solvers_error_is_reported(monkeypatch):
    monkeypatch.setattr(highspy.Highs, "run", lambda highs: highspy.HighsStatus.kError)
    answer = advise()
    assert answer.status == "feasible"
    assert "solver_failed" in [warning.code for warning in answer.warnings]
