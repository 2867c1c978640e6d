"""One spec from an upload's spec and dictionary, and from those of the model that it revises."""

from typing import Any

from onnxplain.contract import messages
from onnxplain.contract.base import parse
from onnxplain.contract.drafts import SpecEdit
from onnxplain.contract.spec import EVERY_FEATURE, Spec
from onnxplain.errors import InvalidSpec
from onnxplain.tables.dictionary import dictionary_of, read_dictionary, with_dictionary
from onnxplain.worker.model_cache import WarmModels

_ABSENT: Any = object()


def write_dictionary(models: WarmModels, message: messages.WriteDictionary) -> messages.Content:
    return messages.Content(data=dictionary_of(message.spec).write_csv(include_bom=message.bom).encode())


def compose_spec(models: WarmModels, message: messages.ComposeSpec) -> messages.ComposedSpec:
    files = dict(zip(message.parts, message.files, strict=True))
    table = files.pop("dictionary", None)
    specs = {part: parse(Spec, file, InvalidSpec) for part, file in files.items()}
    old = specs.get("old_spec", Spec())
    old_alone = specs.get("old_spec_alone", old)
    alone = specs.get("spec", old_alone)
    spec = _carried_over(old_alone, old, alone)
    if message.edits:
        spec = _edited(spec, message.edits)
        # An edit to a feature or a group is carried over to a later spec, as a dictionary's is.
        alone = spec.replace(features=alone.features, groups=alone.groups)
    shown = message.revises
    if shown is not None:
        spec = _with_columns_named(spec, shown if message.has_new_background else old)
    rows = []
    if table is not None:
        dictionary = read_dictionary(table)
        rows = list(dictionary.rows)
        if shown and "spec" not in specs and EVERY_FEATURE in spec.features and EVERY_FEATURE not in rows:
            # The table shows each default of "*" as the feature's own, so emptying that cell must remove it.
            spec = spec.replace(features=parse(Spec, shown.model_dump(exclude_defaults=True)).features)
        spec = with_dictionary(spec, dictionary, shown)
    return messages.ComposedSpec(
        spec=spec.model_dump_json(exclude_unset=True), spec_alone=alone.model_dump_json(exclude_unset=True), rows=rows
    )


def _edited(spec: Spec, edits: list[SpecEdit]) -> Spec:
    """Change the spec as it was stated, so that what was a default stays one."""
    stated = spec.model_dump(mode="json", exclude_unset=True)
    for edit in edits:
        *parents, field = edit.path
        part = stated
        for parent in parents:
            part[parent] = part.get(parent) or {}
            part = part[parent]
        turns_off_default = edit.path[0] == "features" and EVERY_FEATURE in spec.features
        if edit.value is None and not turns_off_default:
            part.pop(field, None)
        else:
            part[field] = edit.value
    return parse(Spec, stated, InvalidSpec)


def _with_columns_named(spec: Spec, before: Spec) -> Spec:
    """Keep the names of a wide input's columns, which a background in another order would otherwise swap."""
    named = {
        tensor: names
        for tensor, names in (before.inputs or {}).items()
        if names != [tensor] and names != [f"{tensor}_{index}" for index in range(len(names))]
    }
    return spec.replace(inputs=named | (spec.inputs or {})) if named else spec


def _carried_over(old_alone: Spec, old: Spec, new: Spec) -> Spec:
    """Return the new spec with what dictionaries changed in the old one, except where it changes that too."""
    before, edited, sent = (spec.model_dump(mode="json", exclude_unset=True) for spec in (old_alone, old, new))
    for section in ("features", "groups"):
        sent[section] = _merged(before.get(section, {}), edited.get(section, {}), sent.get(section, {}), (section,))
    return parse(Spec, sent, InvalidSpec)


def _merged(before: Any, edited: Any, sent: Any, path: tuple[str, ...]) -> Any:
    """A three-way merge, in which `sent` wins a conflict."""
    if sent == before:
        return edited
    if edited == before:
        return sent
    if sent is _ABSENT and path[0] == "features" and len(path) == 2:
        sent = {}
    if not (isinstance(sent, dict) and isinstance(edited, dict)) or path[2:] == ("codes",):
        return sent
    before = before if isinstance(before, dict) else {}
    merged = {
        key: _merged(before.get(key, _ABSENT), edited.get(key, _ABSENT), sent.get(key, _ABSENT), (*path, key))
        for key in sent | edited
    }
    return {key: value for key, value in merged.items() if value is not _ABSENT}
