"""Load a model from its files, running every check that an upload must pass."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from onnxplain.contract import limits
from onnxplain.contract.results import Notice
from onnxplain.contract.spec import Spec
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.model import probes
from onnxplain.engine.model.check.run import run_check
from onnxplain.engine.model.describe import describe
from onnxplain.engine.model.evidence import Vetting, vet
from onnxplain.engine.model.evidence.category_codes import with_whole_codes
from onnxplain.engine.model.evidence.labels import with_svm_columns_named
from onnxplain.engine.model.features.columns import settled
from onnxplain.engine.model.features.encoder import Encoder
from onnxplain.engine.model.features.features import Features, read_features
from onnxplain.engine.model.features.formulas import Formulas
from onnxplain.engine.model.features.spec_defaults import check_names, fill_spec
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.engine.model.model import Model
from onnxplain.engine.model.onnx.export_checks import inspect_export
from onnxplain.engine.model.onnx.files import hash_files, read_uploaded, simplified
from onnxplain.engine.model.onnx.graph import Graph
from onnxplain.engine.model.onnx.inputs import Inputs, read_inputs
from onnxplain.engine.model.onnx.lineage import Lineage
from onnxplain.engine.model.onnx.outputs import Tensors, find_tensors, read_head
from onnxplain.engine.model.onnx.tree_operators import read_trees
from onnxplain.engine.model.subgraphs import SubgraphRunner
from onnxplain.engine.trees.ensemble import Trees
from onnxplain.errors import Fault, InvalidModel, InvalidSpec, InvalidTable, OverLimit
from onnxplain.tables import Table, read_table

_MAX_FAULTS = 100


def load_model(
    file: bytes, weights: Mapping[str, bytes], spec: Spec, background: Any, check: Any, vetting: Vetting = "refuse"
) -> Model:
    """`background` and `check` are whatever `read_table` takes, or None."""
    uploaded = read_uploaded(file, weights)
    graph = Graph(simplified(uploaded))
    # Before any session: reading the trees enforces the depth at which onnxruntime would overflow its stack.
    trees = read_trees(graph)
    warnings = inspect_export(graph)
    expected = {*spec.features, *(name for names in (spec.inputs or {}).values() for name in names)}
    expected.update(value.name for value in graph.inputs if len(graph.inputs) > 1)
    table = None if background is None else _read(background, "background", expected)
    tensors = find_tensors(graph, spec.output)
    inputs = read_inputs(graph, tensors.output, spec, None if table is None else table.columns)
    check_names(spec, inputs.names, inputs.ignored)
    is_stored = vetting != "refuse"
    try:
        model = _build(graph, trees, inputs, tensors, spec, table, batch=None, is_stored=is_stored)
    except InvalidModel:
        if inputs.fixed_batch is None or inputs.fixed_batch > limits.RECORDS:
            raise
        model = _build(graph, trees, inputs, tensors, spec, table, batch=inputs.fixed_batch, is_stored=is_stored)
        message = "The graph only runs at its fixed batch size, which is slow. Export it with a dynamic batch axis."
        warnings.append(Notice(code="fixed_batch", message=message))
    if check is not None:
        check_table = _read(check, "check file", [*inputs.names, "prediction"])
        check_table = settled(
            check_table, model.features, model.background, spec.decimal_mark, ["prediction"], is_stored=is_stored
        )
        run_check(model, check_table, _encode(model.encoder, check_table, "check file"))
    warnings += vet(model, uploaded, inputs, vetting, checked=check is not None)
    model.info = describe(model, hash_files(file, weights), warnings, checked=check is not None)
    return model


def _build(
    graph: Graph,
    trees: dict[str, Trees],
    inputs: Inputs,
    tensors: Tensors,
    spec: Spec,
    table: Table | None,
    *,
    batch: int | None,
    is_stored: bool,
) -> Model:
    lineage = Lineage(graph, inputs.ports, tensors.wanted, batch)
    output = lineage.values[tensors.output]
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiu" or not output.size:
        raise InvalidSpec(f"The output {tensors.name!r} holds no numbers. Set output.name to a score or probability.")
    if output.size > limits.CLASSES * lineage.rows:
        raise OverLimit(f"The output {tensors.name!r} has more than {limits.CLASSES:,} columns.")
    features = read_features(inputs, spec, lineage, table)
    table = None if table is None else settled(table, features, None, spec.decimal_mark, is_stored=is_stored)
    formulas = Formulas(spec, features, is_stored=is_stored)
    engine = SubgraphRunner(graph, lineage, features, trees, batch)
    outputs = engine.table(tensors.output)

    def summary(rows: Rows) -> Floats:
        """One number a row that is finite if all the outputs are, and moves if any does."""
        values = outputs(rows)
        return np.asarray(values @ np.arange(1.0, values.shape[1] + 1))

    # Which values may be missing is learnt with the background's help, so it is first read as if any could be.
    lenient = Features(
        [replace(feature, takes_missing=feature.dtype.kind in "fO") for feature in features], inputs.ports
    )
    background = None if table is None else _encode(Encoder(lenient, formulas.for_background()), table, "background")
    complete = (
        None if background is None else np.where(np.isnan(background), _typical(features, background), background)
    )
    sample = probes.sample_rows(features, complete, summary)
    probes.check_rows_are_independent(engine, summary, sample)
    seen_missing = np.zeros(len(features), bool) if background is None else np.isnan(background).sum(axis=0) > 0
    features = probes.with_missing_values(engine, summary, sample[:1], seen_missing)
    features = with_whole_codes(features, engine, background)
    encoder = Encoder(features, formulas, inputs.ignored)
    if background is not None:
        faults = Encoder(features, formulas.for_background()).faults_in(background) or [
            Fault("The model gives no finite output for this row.", row)
            for row in np.flatnonzero(~np.isfinite(predict_or_nan(summary, background))).tolist()
        ]
        _refuse_faults(faults, "background")
    sample = probes.add_missing_values(encoder.features, sample)
    sample = sample[np.isfinite(predict_or_nan(summary, sample))]
    raw = lineage.values.get(tensors.raw or "", np.empty(0))
    has_raw = tensors.raw is not None and raw.shape[:1] == (lineage.rows,)
    raw_scores = engine.table(tensors.raw or "")(sample) if has_raw else None
    head = read_head(tensors, spec.output, outputs(sample), raw_scores, lineage.rounding)
    head = with_svm_columns_named(head, engine, sample)
    return Model(fill_spec(spec, inputs, encoder, head, background), encoder, background, engine, head, sample)


def _typical(features: Features, background: Rows) -> Floats:
    """Return a value that is present for each feature: its first in the background."""
    first = background[np.isnan(background).argmin(axis=0), np.arange(len(features))]
    return np.where(np.isnan(first), [next(iter(feature.codes.values()), 1.0) for feature in features], first)


def _read(source: Any, role: str, expected: Any) -> Table:
    try:
        table = read_table(source, expected=expected)
    except InvalidTable as error:
        raise InvalidTable(f"The {role} cannot be read. {error.detail}", error.faults, code=error.code) from None
    if len(table) == 0:
        raise InvalidTable(f"The {role} has no rows. Send one with records, or none.")
    if len(table) > limits.BACKGROUND_ROWS:
        raise OverLimit(f"The {role} has more than {limits.BACKGROUND_ROWS:,} rows. Send a random sample.")
    return table


def _encode(encoder: Encoder, table: Table, role: str) -> Rows:
    try:
        rows, faults = encoder.from_table(table)
    except InvalidTable as error:
        raise InvalidTable(f"The {role} does not fit the model. {error.detail}", error.faults) from None
    _refuse_faults(faults, role)
    return rows


def _refuse_faults(faults: list[Fault], role: str) -> None:
    if faults:
        shown = f"the first {_MAX_FAULTS} of {len(faults):,}" if len(faults) > _MAX_FAULTS else "its"
        detail = f"The {role} does not fit the model: see {shown} faults, by row from 0."
        raise InvalidTable(detail, faults[:_MAX_FAULTS])
