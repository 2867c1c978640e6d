"""Interventional Shapley values: absent players take the values of each baseline row in turn."""

import numpy as np

from onnxplain.contract.methods import Shapley
from onnxplain.engine.attribution import exact
from onnxplain.engine.attribution.estimate import Estimate
from onnxplain.engine.attribution.game import AttributionInput
from onnxplain.engine.attribution.shapley.black_box import explain_black_box
from onnxplain.engine.attribution.shapley.conditional import explain_conditionally
from onnxplain.engine.attribution.shapley.enumerated_interactions import enumerate_interactions
from onnxplain.engine.attribution.shapley.linked.estimate import explain_through_link, reads_through_link
from onnxplain.engine.model.form.bodies import Body


def shapley(inputs: AttributionInput, options: Shapley) -> Estimate:
    may_be_exact = options.algorithm == "auto"
    if options.replacement == "conditional":
        return explain_conditionally(inputs, options.budget, may_enumerate=may_be_exact)
    body = inputs.game.function.body
    table = exact.INTERACTIONS if options.interactions else exact.SHAPLEY
    if may_be_exact and body is not None and type(body) in table and len(inputs.rows):
        return _from_body(inputs, body, with_interactions=options.interactions)
    if options.interactions:
        return enumerate_interactions(inputs, options.budget)
    if may_be_exact and reads_through_link(inputs.game.function):
        return explain_through_link(inputs, options.budget)
    return explain_black_box(inputs, options.budget, may_enumerate=may_be_exact)


def _from_body(inputs: AttributionInput, body: Body, *, with_interactions: bool) -> Estimate:
    game = inputs.game
    count = len(inputs.rows)
    columns = inputs.columns()
    algorithm = exact.SHAPLEY[type(body)]
    values = algorithm.compute(game, body, columns)
    exact.require_agreement(inputs, body, columns, game.baseline_value + values.sum(axis=1))
    return Estimate(
        values=values,
        std_errors=np.zeros(values.shape),
        exact=np.ones(count, bool),
        algorithms=[algorithm.name] * count,
        model_rows=np.ones(count, int),
        interactions=exact.INTERACTIONS[type(body)].compute(game, body, columns) if with_interactions else None,
    )
