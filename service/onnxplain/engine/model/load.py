"""Load a model from its files, running every check that an upload must pass."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from onnxplain.contract import limits
from onnxplain.contract.results import Notice
from onnxplain.contract.spec import Spec
from onnxplain.engine.arrays import Floats, Predict, Rows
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
from onnxplain.engine.model.features.shared_defaults import with_shared_defaults
from onnxplain.engine.model.features.spec_defaults import check_names, fill_spec
from onnxplain.engine.model.features.special import with_suspected_values
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.engine.model.model import Model
from onnxplain.engine.model.onnx.export_checks import inspect_export
from onnxplain.engine.model.onnx.files import hash_files, hash_graph, read_uploaded, simplified
from onnxplain.engine.model.onnx.graph import Graph
from onnxplain.engine.model.onnx.inputs import Inputs, read_inputs
from onnxplain.engine.model.onnx.lineage import Lineage
from onnxplain.engine.model.onnx.outputs import Head, Tensors, find_tensors, read_head
from onnxplain.engine.model.onnx.tree_operators import read_trees
from onnxplain.engine.model.subgraphs import SubgraphRunner
from onnxplain.engine.trees.ensemble import Trees
from onnxplain.errors import Fault, InvalidModel, InvalidSpec, InvalidTable, OverLimit
from onnxplain.tables import Table, read_table

_MAX_FAULTS = 100


@dataclass(frozen=True)
class _Upload:
    """What is known of a model from its files alone, before the graph is run."""

    graph: Graph
    trees: dict[str, Trees]
    inputs: Inputs
    tensors: Tensors
    spec: Spec
    background: Table | None
    is_stored: bool  # the service accepted it once, so it must still load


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
    upload = _Upload(
        graph=graph, trees=trees, inputs=inputs, tensors=tensors, spec=spec, background=table, is_stored=is_stored
    )
    try:
        model = _build(upload, batch=None)
    except InvalidModel:
        if inputs.fixed_batch is None or inputs.fixed_batch > limits.RECORDS:
            raise
        model = _build(upload, batch=inputs.fixed_batch)
        message = "The graph only runs at its fixed batch size, which is slow. Export it with a dynamic batch axis."
        warnings.append(Notice(code="fixed_batch", message=message))
    if check is not None:
        check_table = _read(check, "check file", [*inputs.names, "prediction"])
        check_table = settled(
            check_table, model.features, model.background, spec.decimal_mark, ["prediction"], is_stored=is_stored
        )
        run_check(model, check_table, _encode(model.encoder, check_table, "check file"))
    warnings += vet(model, uploaded, inputs, vetting, checked=check is not None)
    model.info = describe(model, hash_files(file, weights), hash_graph(uploaded), warnings, checked=check is not None)
    return model


def _build(upload: _Upload, *, batch: int | None) -> Model:
    """Run the graph to learn its features and outputs. `batch` is the one number of rows that it takes, if any."""
    lineage = _trace(upload, batch)
    spec = with_shared_defaults(upload.spec, upload.inputs, lineage)
    features = read_features(upload.inputs, spec, lineage, upload.background)
    table = upload.background
    if table is not None:
        table = settled(table, features, None, spec.decimal_mark, is_stored=upload.is_stored)
    formulas = Formulas(spec, features, is_stored=upload.is_stored)
    engine = SubgraphRunner(upload.graph, lineage, features, upload.trees, batch)
    summary = _summary_of(engine, upload.tensors)

    background = None if table is None else _encode_background(table, features, formulas)
    sample = probes.sample_rows(features, _without_gaps(background, features), summary)
    probes.check_rows_are_independent(engine, summary, sample)

    features = _learn_domains(engine, summary, sample, background)
    probes.check_unseen_categories(features, summary, sample[:1])
    features = with_suspected_values(features, spec, background)
    encoder = Encoder(features, formulas, upload.inputs.ignored)
    if background is not None:
        _check_background(background, Encoder(features, formulas.for_background()), summary)

    sample = probes.add_missing_values(features, sample)
    sample = sample[np.isfinite(predict_or_nan(summary, sample))]
    head = _read_outputs(upload, engine, sample)
    spec_for = partial(fill_spec, spec, upload.inputs, head=head, background=background)
    return Model(
        spec=spec_for(encoder),
        spec_for=spec_for,
        encoder=encoder,
        background=background,
        engine=engine,
        head=head,
        probes=sample,
    )


def _trace(upload: _Upload, batch: int | None) -> Lineage:
    """Follow the features through the graph, and refuse an output that cannot be explained."""
    tensors = upload.tensors
    lineage = Lineage(upload.graph, upload.inputs.ports, tensors.wanted, batch)
    output = lineage.values[tensors.output]
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiu" or not output.size:
        raise InvalidSpec(f"The output {tensors.name!r} holds no numbers. Set output.name to a score or probability.")
    if output.size > limits.CLASSES * lineage.rows:
        raise OverLimit(f"The output {tensors.name!r} has more than {limits.CLASSES:,} columns.")
    return lineage


def _summary_of(engine: SubgraphRunner, tensors: Tensors) -> Predict:
    """Return a function with one number a row, which is finite if all the outputs are, and moves if any does."""
    outputs = engine.table(tensors.output)

    def summary(rows: Rows) -> Floats:
        values = outputs(rows)
        return np.asarray(values @ np.arange(1.0, values.shape[1] + 1))

    return summary


def _encode_background(table: Table, features: Features, formulas: Formulas) -> Rows:
    """Read it as if any value could be missing, since which ones may be is learnt with its help."""
    lenient = [replace(feature, takes_missing=feature.dtype.kind in "fO") for feature in features]
    return _encode(Encoder(Features(lenient, features.ports), formulas.for_background()), table, "background")


def _learn_domains(engine: SubgraphRunner, summary: Predict, sample: Rows, background: Rows | None) -> Features:
    """Return the features, marked with whether each may be missing and whether it must be a whole code."""
    seen_missing = np.zeros(len(engine.features), bool) if background is None else np.isnan(background).any(axis=0)
    features = probes.with_missing_values(engine, summary, sample[:1], np.asarray(seen_missing))
    return with_whole_codes(features, engine, background)


def _check_background(background: Rows, encoder: Encoder, summary: Predict) -> None:
    """Refuse a background with a row that would be refused as a record, or that has no finite output."""
    _refuse_faults(encoder.faults_in(background), "background")
    failing = np.flatnonzero(~np.isfinite(predict_or_nan(summary, background))).tolist()
    _refuse_faults([Fault("The model gives no finite output for this row.", row) for row in failing], "background")


def _read_outputs(upload: _Upload, engine: SubgraphRunner, sample: Rows) -> Head:
    """Learn from sample rows what the output's columns mean."""
    tensors = upload.tensors
    lineage = engine.lineage
    raw_scores = None
    if tensors.raw is not None and lineage.values.get(tensors.raw, np.empty(0)).shape[:1] == (lineage.rows,):
        raw_scores = engine.table(tensors.raw)(sample)
    outputs = engine.table(tensors.output)(sample)
    head = read_head(tensors, upload.spec.output, outputs, raw_scores, lineage.rounding)
    return with_svm_columns_named(head, engine, sample)


def _without_gaps(background: Rows | None, features: Features) -> Rows | None:
    """Replace each missing value by its feature's first in the background, or else by one that it can take."""
    if background is None:
        return None
    is_missing = np.isnan(background)
    first = background[is_missing.argmin(axis=0), np.arange(len(features))]
    fallback = [next(iter(feature.codes.values()), 1.0) for feature in features]
    return np.where(is_missing, np.where(np.isnan(first), fallback, first), background)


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
        encoded = encoder.for_reference(table).from_table(table)
    except InvalidTable as error:
        raise InvalidTable(f"The {role} does not fit the model. {error.detail}", error.faults) from None
    _refuse_faults(encoded.faults, role)
    return encoded.rows


def _refuse_faults(faults: list[Fault], role: str) -> None:
    if faults:
        shown = f"the first {_MAX_FAULTS} of {len(faults):,}" if len(faults) > _MAX_FAULTS else "its"
        detail = f"The {role} does not fit the model: see {shown} faults, by row from 0."
        raise InvalidTable(detail, faults[:_MAX_FAULTS])
