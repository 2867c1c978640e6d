"""What the words of a plain `reason` on a category show of their meaning.

No data can tell "Type of housing" from "Housing is rented". Words count as true of every category only if each of
them is known to claim nothing, so an unknown word or language withholds a reason and never gives a false one.
"""

import re
from collections.abc import Iterable, Mapping

from onnxplain.contract.base import Text
from onnxplain.present.language import language
from onnxplain.present.values import label_of

_KINDS = """
    type kind category class status purpose nature source level length history ownership tenure sector
    tipo clase categoría situación finalidad destino nivel historial
    类型 类别 种类 状况 情况 用途 性质 来源
"""
_SUBJECTS = """
    occupation job profession employment employer industry income education marital housing residence home
    accommodation property collateral loan credit product account application region state area channel
    ocupación profesión empleo laboral vivienda residencia ingresos préstamo crédito región
    职业 工作 就业 行业 收入 学历 婚姻 住房 居住 贷款 借款 地区
"""
_DENIALS = "no not non t never without lack lacks other sin ni nunca 不 没 无 非 未"
_FILLERS = "of the your applicant s or and requested current de del la el su o y 的 您 申请人"
_MARKERS = set(_KINDS.split())
_NEUTRAL = {*_MARKERS, *_SUBJECTS.split(), *_FILLERS.split()}
# Chinese has no spaces, so a word is one that is listed, or else a single character.
_HAN = "\u4e00-\u9fff"
_WORD = re.compile("|".join([*sorted(word for word in _NEUTRAL if word >= _HAN[0]), f"[{_HAN}]", rf"[^\W_{_HAN}]+"]))
_SHORTEST_STEM = 3


def names_only_subject(reason: Text, labels: Iterable[Text | None]) -> bool:
    """Is it like "Occupation" or "Type of card"? "Home loan" and "Foreign worker" need a word such as "type"."""
    english = language("en")
    subject = {word for label in labels for text in _versions(label) for word in _words(label_of(text, None, english))}
    for text in _versions(reason):
        words = set(_words(text)).difference(_FILLERS.split())
        if words & _MARKERS and words <= _NEUTRAL | subject:
            return True
        if len(words) == 1 and words <= _NEUTRAL:
            return True
    return False


def repeats_label(reason: Text, label: Text | None) -> bool:
    return any(_words(text) in map(_words, _versions(label)) for text in _versions(reason))


def may_deny(reason: Text, names: Iterable[Text | None]) -> bool:
    """Does it hold a word such as "not" that is no part of a category's names, as it is of "no account"?"""
    own = {word for name in names for text in _versions(name) for word in _words(text)}
    denials = set(_DENIALS.split()) - own
    return any(denials.intersection(_words(text)) for text in _versions(reason))


def categories_named(reason: Text, codes: Mapping[str, float], labels: Mapping[str, Text]) -> set[float]:
    """Return the codes of the categories whose name or label it holds. "Rented" holds "rent"."""
    texts = [f" {' '.join(_words(text))} " for text in _versions(reason)]
    named = set()
    for name, code in codes.items():
        for called in [name, *_versions(labels.get(name))]:
            stem = " ".join(_words(called))
            if len(stem) >= _SHORTEST_STEM and any(_holds(text, stem) for text in texts):
                named.add(code)
    return named


def _holds(text: str, stem: str) -> bool:
    """A neutral word holds no shorter stem: "ownership" does not name "own"."""
    endings = re.findall(rf" {re.escape(stem)}(\S*)", text)
    return any(not ending or stem + ending not in _NEUTRAL for ending in endings)


def _versions(text: Text | None) -> list[str]:
    return list(text.values()) if isinstance(text, dict) else [text] if text else []


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())
