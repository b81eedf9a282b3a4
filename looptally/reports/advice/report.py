"""Runs the rules, leaves out what is too small to matter, and ranks the rest."""

from typing import Final

from typing_extensions import TypedDict

from looptally.reports.advice.evidence import Draft, Kind, Observations, Saving, Setting, merged
from looptally.reports.advice.rules import RULES
from storage.ledger.counts import rounded
from storage.ledger.measures import AT
from storage.reports.loops import hex_id
from storage.reports.parameters import Selection
from storage.reports.report import ReadContext, Report
from storage.reports.totals import figures_of, usd
from storage.reports.usage import whole_sums

_LEAST_NANODOLLARS = 250_000_000
_LEAST_MS = 10_000
_LEAST_SHARE = 0.005
ASSUMPTION: Final = "Savings come from a replay at API prices, which assumes that the same work gets done."


class Finding(TypedDict):
    """`usd` and `ms` are what it cost. Findings overlap, so neither they nor their savings may be added up."""

    kind: Kind
    summary: str
    action: str
    usd: str | None
    ms: int | None
    setting: Setting | None
    saving_usd: str | None
    saving_low_usd: str | None
    saving_high_usd: str | None
    loops: list[str]
    tools: list[str]


class Advice(TypedDict):
    """The largest saving comes first. Findings with no saving follow by their share, and those with no action last."""

    findings: list[Finding]
    pending: int


def advice(context: ReadContext, query: Selection) -> Advice:
    """What cost most that could be changed, each finding with one action and the turns that show it."""
    whole = whole_sums(context, query)
    time = figures_of(whole)["time"]
    all_nanodollars, all_ms = whole[AT["cost"]], time["total_ms"] if time else 0

    def share(draft: Draft) -> float:
        nanodollars = _range_of(draft.saving)[0] if draft.saving else draft.nanodollars
        if nanodollars is not None:
            return nanodollars / max(all_nanodollars, 1) if nanodollars >= _LEAST_NANODOLLARS else 0
        if draft.ms is not None:
            return draft.ms / max(all_ms, draft.ms) if draft.ms >= _LEAST_MS else 0
        return _LEAST_SHARE  # nothing records what the failures cost

    observed = Observations(context, query)
    drafts = [draft for rule in RULES for draft in merged(rule(observed)) if share(draft) >= _LEAST_SHARE]
    drafts.sort(key=lambda draft: (-_middle_saving(draft), not draft.action, -share(draft), draft.summary))
    return {"findings": [_finding(draft, observed) for draft in drafts], "pending": context.pending}


def _finding(draft: Draft, observed: Observations) -> Finding:
    low, high = _range_of(draft.saving) if draft.saving else (0, 0)
    summary = f"{draft.summary} {draft.remark}".strip()
    if saving := draft.saving:
        amounts = " to ".join(dict.fromkeys(map(rough_dollars, (low, high))))
        summary = f"{saving.change}: about {amounts} less{saving.price}. {summary} {ASSUMPTION}"
    return {
        "kind": draft.kind,
        "summary": summary,
        "action": draft.action,
        "usd": None if draft.nanodollars is None else usd(draft.nanodollars),
        "ms": draft.ms,
        "setting": draft.setting,
        "saving_usd": usd(_middle_saving(draft)) if saving else None,
        "saving_low_usd": usd(low) if saving else None,
        "saving_high_usd": usd(high) if saving else None,
        "loops": [hex_id(loop) for loop in observed.examples(draft)],
        "tools": sorted({key.subject for key in draft.indicators if key.kind in ("large", "accepted", "failing")}),
    }


def _range_of(saving: Saving) -> list[int]:
    return sorted((saving.amount.nanodollars, saving.amount.nanodollars + saving.amount.upside))


def _middle_saving(draft: Draft) -> int:
    return sum(_range_of(draft.saving)) // 2 if draft.saving else 0


def rough_dollars(nanodollars: int) -> str:
    dollars = rounded(nanodollars) / 1e9
    return f"${dollars:,.0f}" if dollars >= 10 else f"${dollars:.2f}"


ADVICE = Report("advice", advice)
