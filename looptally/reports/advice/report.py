"""Runs the rules, leaves out what is too small to matter, and ranks the rest."""

from collections import Counter

from typing_extensions import TypedDict

from looptally.reports.advice.evidence import EXAMPLES, Draft, Kind, Observations
from looptally.reports.advice.rules import RULES
from storage.ledger.measures import AT
from storage.reports.loops import hex_id
from storage.reports.parameters import Selection
from storage.reports.report import ReadContext, Report
from storage.reports.totals import figures_of, usd
from storage.reports.usage import whole_sums

_LEAST_NANODOLLARS = 250_000_000
_LEAST_MS = 10_000
_LEAST_SHARE = 0.005


class Finding(TypedDict):
    """`usd` and `ms` are what it cost. Findings overlap, so neither they nor their savings may be added up."""

    kind: Kind
    summary: str
    action: str
    usd: str | None
    ms: int | None
    saving_usd: str | None
    loops: list[str]


class Advice(TypedDict):
    """Findings are ranked by their share of the selection's cost, or of its time."""

    findings: list[Finding]
    pending: int


def advice(context: ReadContext, query: Selection) -> Advice:
    whole = whole_sums(context.tx, context.realms, query)
    time = figures_of(whole)["time"]
    all_nanodollars, all_ms = whole[AT["cost"]], time["total_ms"] if time else 0

    def share(draft: Draft) -> float:
        if draft.nanodollars is not None:
            return draft.nanodollars / max(all_nanodollars, 1) if draft.nanodollars >= _LEAST_NANODOLLARS else 0
        if draft.ms is not None:
            return draft.ms / max(all_ms, draft.ms) if draft.ms >= _LEAST_MS else 0
        return _LEAST_SHARE  # the work was stopped, for a time that nothing records

    observed = Observations(context, query)
    drafts = [draft for rule in RULES for draft in rule(observed) if share(draft) >= _LEAST_SHARE]
    drafts.sort(key=lambda draft: (-share(draft), draft.summary))
    return {"findings": [_finding(draft, observed) for draft in drafts], "pending": context.pending}


def _finding(draft: Draft, observed: Observations) -> Finding:
    loops = dict.fromkeys(draft.loops or _examples(draft, observed))
    return {
        "kind": draft.kind,
        "summary": draft.summary,
        "action": draft.action,
        "usd": None if draft.nanodollars is None else usd(draft.nanodollars),
        "ms": draft.ms,
        "saving_usd": None if draft.saving is None else usd(draft.saving),
        "loops": [hex_id(loop) for loop in list(loops)[:EXAMPLES]],
    }


def _examples(draft: Draft, observed: Observations) -> list[int]:
    weights: Counter[int] = Counter()
    for part, weight in observed.weighed_parts(draft):
        if part.loop is not None:
            weights[part.loop] += weight
    return sorted(+weights, key=lambda loop: (-weights[loop], loop))


ADVICE = Report(
    "advice", advice, "What cost most that could be changed, each finding with one action and the turns that show it."
)
