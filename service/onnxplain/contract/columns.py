"""The columns of the flat table of results that are read back by name. Their writers use the same constants."""

ROW = "row"
ERROR = "error"  # The task's own columns are those after this one.
OUTPUT = "output"
DECISION = "decision"  # of a prediction
OUTCOME = "outcome"  # of a decision
TIER = "tier"
STATUS = "status"
COST = "cost"
ATTRIBUTION = "attribution"  # the prefix of a column for each player
REASON_CODE = "code"
REASON_TEXT = "text"
OFFER_WITH = "with"
OFFER_VALUE = "value"
OFFER_HOLDS_BELOW = "holds_below"


def attribution_column(player: str) -> str:
    return f"{ATTRIBUTION}.{player}"


def reason_column(rank: int, part: str) -> str:
    """Name one part of a reason. The strongest reason has rank 1."""
    return f"reason.{rank}.{part}"


def offer_column(place: int, part: str) -> str:
    """Name one part of an offer. The first combination has place 1."""
    return f"offer.{place}.{part}"
