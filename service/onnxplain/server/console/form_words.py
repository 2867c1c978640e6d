"""Messages are written for callers of the API. This puts them in the words of a form, which has labels and no JSON."""

import re
from collections.abc import Callable

from onnxplain.contract.base import in_locale
from onnxplain.contract.spec import Spec
from onnxplain.present.language import Language
from onnxplain.present.values import label_of

# What a message tells a program or the spec's author, by the message that stands for it beside a form.
_ADVICE = {
    "instead.records": re.compile(r"Some records do not fit the model\."),
    "instead.underived": re.compile(r"Give its value, or provide for that with NULLIF or CASE\."),
    "instead.contradicted": re.compile(
        r"(If the model takes it rounded, .* Otherwise c|C)orrect it, or leave it out\."
    ),
    "instead.number": re.compile(r"Send it without quotes or units\."),
}
# An option is in backticks, or heads a finding about it.
_OPTION = re.compile(r"`(\w+)`|^(\w+)(?=: )")
_SETTING = re.compile(r'(?:[Ss]end )?"(?P<option>\w+)": "(?P<choice>\w+)"')
_FIELD_OF_OPTION = {"shuffled_label_model": "twin"}


def unchanged(message: str) -> str:
    return message


def labels_of(spec: Spec, words: Language) -> dict[str, str]:
    """Return the label of each field of an applicant's form."""
    labels = {name: label_of(name, about.label, words) for name, about in spec.context.items()}
    return labels | {name: in_locale(about.label or name, words.locale) for name, about in spec.features.items()}


def rewording(words: Language, spec: Spec | None = None) -> Callable[[str], str]:
    """With a spec, features go by their labels too. A file's form has none, since a file has the columns' names."""
    labels = labels_of(spec, words) if spec else {}
    formulas = sorted(spec.derived.values(), key=len, reverse=True) if spec else []
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True))) or "(?!)"
    name = re.compile(rf"(?<!\w)({names})(?!\w)")
    # A name such as "age" or "value" may be a word of the sentence, unless it heads it or is in a formula.
    naming = re.compile("|".join([*map(re.escape, formulas), rf"^({names})(?!\w)", r"(?<![\w'])\w+_\w+"]))

    def labelled(found: re.Match[str]) -> str:
        return name.sub(lambda each: labels[each[0]], found[0])

    def field(found: re.Match[str]) -> str:
        option = found[1] or found[2]
        label = words.messages.get(f"field.{_FIELD_OF_OPTION.get(option, option)}")
        return f"“{label}”" if label and option not in labels else found[0]

    def setting(found: re.Match[str]) -> str:
        label = words.messages.get(f"field.{found['option']}")
        choice = words.messages.get(f"choice.{found['choice']}") or words.messages.get(f"scale.{found['choice']}")
        if not (label and choice):
            return found[0]
        advice = words.say("instead.setting", field=label, choice=choice)
        return advice[:1].upper() + advice[1:] if found[0][0].isupper() else advice

    def reword(message: str) -> str:
        message = naming.sub(labelled, _OPTION.sub(field, _SETTING.sub(setting, message)))
        for key, advice in _ADVICE.items():
            message = advice.sub(words.say(key), message)
        return message

    return reword
