"""The solver for each type of body. A body that is not in `SOLVERS` is searched as a black box."""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from cachetools import cached

from onnxplain.engine.counterfactual.problem import Problem
from onnxplain.engine.counterfactual.solvers.branch_and_bound import tree_solver
from onnxplain.engine.counterfactual.solvers.choices import Blocks
from onnxplain.engine.counterfactual.solvers.milp import milp_solver
from onnxplain.engine.counterfactual.solvers.network import network_solver, network_traits
from onnxplain.engine.counterfactual.solvers.patterns import robust_tree_solver
from onnxplain.engine.counterfactual.solvers.protocol import Solver
from onnxplain.engine.counterfactual.solvers.relaxation import (
    BodyTraits,
    Relaxation,
    additive_traits,
    relax,
    tree_traits,
)
from onnxplain.engine.model.form.bodies import Additive, Body, Ensemble, Linked, Network, TreesAndTerms
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model
from onnxplain.engine.networks.rounding import checked_units
from onnxplain.engine.networks.softmax import body_and_link


class SolverType(NamedTuple):
    """The functions take a body of the row's own type last."""

    algorithm: str  # as the provenance names it
    traits: Callable[[Model, Function, Any], BodyTraits]
    build: Callable[[Blocks, Any], Solver]
    build_robust: Callable[[Blocks, Any], Solver]  # for options that must hold if exceeded
    full_work: int  # about two seconds, in the solver's own unit
    # Up to this many actions in a block, the solver takes less time than a beam search, and so goes first.
    first_up_to: int


_BRANCH_AND_BOUND = SolverType(
    algorithm="tree",
    traits=tree_traits,
    build=tree_solver,
    build_robust=robust_tree_solver,
    full_work=100_000_000,
    first_up_to=20_000,
)
SOLVERS: dict[type, SolverType] = {
    Ensemble: _BRANCH_AND_BOUND,
    TreesAndTerms: _BRANCH_AND_BOUND,
    Additive: SolverType(
        algorithm="additive",
        traits=additive_traits,
        build=milp_solver,
        build_robust=milp_solver,
        full_work=20_000,
        first_up_to=0,
    ),
    Network: SolverType(
        algorithm="network",
        traits=network_traits,
        build=network_solver,
        build_robust=network_solver,
        full_work=1_000_000_000,
        first_up_to=250_000,
    ),
}
# For a link of several sums: the first row that has the type of every sum.
LINKED_SOLVERS: list[tuple[set[type], SolverType]] = [
    ({Additive}, _BRANCH_AND_BOUND._replace(algorithm="additive")),
    ({Additive, Ensemble, TreesAndTerms}, _BRANCH_AND_BOUND),
]


def solver_type_of(body: Body | Linked | None) -> SolverType | None:
    if not isinstance(body, Linked):
        return SOLVERS.get(type(body))
    types = set(map(type, body.sums))
    return next((solver_type for known, solver_type in LINKED_SOLVERS if types <= known), None)


def _traits(model: Model, function: Function, solver_type: SolverType) -> BodyTraits:
    return solver_type.traits(model, function, function.body or function.linked)


@cached(WeakKeyDictionary(), key=lambda problem: problem)
def relaxation_of(problem: Problem) -> Relaxation | None:
    """Return a problem's relaxation, or None if no solver can take it."""
    model = problem.model
    function, link = model.cached(body_and_link, problem.label)
    solver_type = solver_type_of(function.body or function.linked)
    if solver_type is None:
        return None
    if isinstance(function.body, Network) and model.cached(checked_units, problem.label) is None:
        return None
    traits = model.cached(_traits, function, solver_type)
    return relax(problem, function, link, traits)
