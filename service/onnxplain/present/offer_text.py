"""Offers in sentences, for an applicant. They state no output and no cut-off, so they suit any `policy.disclose`."""

from collections.abc import Iterator

from onnxplain.contract.offers import Offer, OfferSet
from onnxplain.contract.spec import Spec
from onnxplain.present.language import Language


def offer_sentences(result: OfferSet, spec: Spec, words: Language) -> Iterator[str]:
    yield words.say("offer.heading", label=result.label)
    for offer in result.offers:
        yield _finding(offer, words)
        yield from offer_cautions(offer, words)
    if any(offer.value is not None for offer in result.offers):
        yield words.say("offer.no_promise")


def offer_cautions(offer: Offer, words: Language) -> Iterator[str]:
    if offer.holds_below is False:
        yield words.say("offer.gaps")
    if offer.needs_review:
        yield words.say("offer.review")


def _finding(offer: Offer, words: Language) -> str:
    kind = "none" if offer.value is None else "largest"
    if offer.with_text:
        return words.say(f"offer.{kind}_with", value=offer.value_text, terms=offer.with_text)
    return words.say(f"offer.{kind}", value=offer.value_text)
