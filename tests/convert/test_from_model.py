"""Every kind of fitted model gives an explainer that agrees with it on fresh rows."""

import numpy as np
import pytest

from onnxplain import Explainer
from tests.convert.models import MODELS
from tests.convert.trees.models import MODELS as TREE_MODELS


@pytest.mark.parametrize("make", (MODELS | TREE_MODELS).values(), ids=list(MODELS | TREE_MODELS))
def test_a_converted_model_agrees_on_fresh_rows_and_takes_an_exact_path(make):
    fitted = make()
    explainer = Explainer.from_model(fitted.model, fitted.X)
    expected = np.asarray(fitted.predict(fitted.fresh)).reshape(len(fitted.fresh), -1)[:, -1]
    outputs = explainer.predict(fitted.fresh).outputs
    np.testing.assert_allclose(outputs, expected, rtol=1e-5, atol=1e-5)
    assert explainer.info.export_check == "passed"
    assert explainer.info.structure != "general" or not fitted.is_exact
