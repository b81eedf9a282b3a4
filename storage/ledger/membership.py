"""Decides which loop each observation belongs to.

Every name that a turn goes by (its root span, its prompt id, its opening transcript line, a subagent it launched)
starts as a group of its own. Evidence merges groups, the strongest first, and never two that have different roots.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from mapping import keys, record
from mapping.record import Record
from storage.ledger.calls import Call, is_main_thread
from storage.ledger.evidence import Seen
from storage.ledger.links import CALL_TYPES, SpanRef, id_link, scoped, span_link
from storage.ledger.tool_calls import ToolCall
from storage.ledger.tree import Tree, ref_of

_ROOT, _PROMPT, _TURN, _SPAN, _AGENT = range(5)


class Group:
    __slots__ = ("link", "members", "merged_into", "placed_by_time", "rank", "root")

    def __init__(self, rank: int, link: int, root: Seen | None = None) -> None:
        self.rank = rank  # the best kind of name that it has; `_ROOT` also when the root is named but has not come
        self.link = link  # the link of that name: the loop's id
        self.root = root
        self.members: list[Seen] = []
        self.placed_by_time = False
        self.merged_into: Group | None = None

    def find(self) -> "Group":
        group = self
        while group.merged_into:
            group.merged_into = group.merged_into.merged_into or group.merged_into
            group = group.merged_into
        return group

    @property
    def first_span(self) -> Record | None:
        return min((seen.record for seen in self.members if seen.record.end), key=_time, default=None)

    @property
    def session(self) -> str | None:
        """A live record knows best; of a transcript's, a message is the one that knows whether it is a copy."""
        if self.root and (session := self.root.record.attributes.get(keys.SESSION)):
            return str(session)
        named = (seen for seen in self.members if keys.SESSION in seen.record.attributes)
        best = min(named, key=lambda seen: (seen.source, seen.record.type not in CALL_TYPES, seen.ref), default=None)
        return best.record.attributes[keys.SESSION] if best else None


def _time(item: Record) -> int:
    return item.time


def _merge(one: Group | None, other: Group | None, *, weak: bool = False) -> bool:
    """Weak evidence may place a stray span or subagent, but may not make one turn out of two."""
    if one is None or other is None:
        return False
    one, other = one.find(), other.find()
    if one is other:
        return True
    if one.rank == other.rank == _ROOT or (weak and max(one.rank, other.rank) <= _TURN):
        return False
    keeper, absorbed = (one, other) if one.rank <= other.rank else (other, one)
    absorbed.merged_into = keeper
    keeper.members += absorbed.members
    absorbed.members = []
    return True


class Membership:
    def __init__(self, observations: Sequence[Seen], calls: Sequence[Call], tools: Sequence[ToolCall], tree: Tree):
        self._tree = tree
        self._groups: dict[object, Group] = {
            ref: Group(_ROOT, span_link(*ref), None if seen.conflicted else seen) for ref, seen in tree.roots.items()
        }
        self._names = {seen: self._names_of(seen.record) for seen in observations}
        self._bind_openings(observations)
        self._bind_work(observations, calls, tools)
        self._homes = {seen: _best(names) for seen, names in self._names.items()}
        self._follow_best_source(calls, tools)
        for seen, home in self._homes.items():
            if home:
                home.members.append(seen)
        if rootless := [group for group in self.loops() if group.root is None]:
            self._place_by_time(rootless)
            self._gather_orphans([group for group in self.loops() if group.root is None])

    def loops(self) -> list[Group]:
        return [
            group
            for group in self._groups.values()
            if group.members and (group.rank <= _TURN or any(seen.record.end for seen in group.members))
        ]

    def home(self, seen: Seen) -> Group | None:
        group = self._homes[seen]
        return group.find() if group else None

    def _group(self, rank: int, native_id: str, session: str | None) -> Group:
        name = (rank, native_id, session) if rank == _AGENT else (rank, scoped(native_id, session))
        if name not in self._groups:
            self._groups[name] = Group(rank, id_link(native_id, session))
        return self._groups[name]

    def _span_group(self, ref: SpanRef) -> Group:
        top = self._tree.top(ref)
        if top not in self._groups:
            self._groups[top] = Group(_SPAN, span_link(*top))
        return self._groups[top]

    def _names_of(self, item: Record) -> tuple[Group, ...]:
        names = (self._span_group((item.namespace, item.trace_id, item.span_id)),) if item.trace_id else ()
        if item.end:
            return names
        values = item.attributes
        session = values.get(keys.SESSION)
        if item.identity != "history_record":
            return (
                (*names, self._group(_PROMPT, values[keys.PROMPT_ID], session)) if keys.PROMPT_ID in values else names
            )
        if keys.TURN_ID in values:
            return (self._group(_TURN, values[keys.TURN_ID], session),)
        return (self._group(_AGENT, values[keys.AGENT_ID], session),) if keys.AGENT_ID in values else ()

    def _bind_openings(self, observations: Sequence[Seen]) -> None:
        openings = [seen for seen in observations if seen.record.type in (record.USER_PROMPT, record.PROMPT_SUBMITTED)]
        for seen in openings:
            item = seen.record
            # A prompt event points at its interaction, so it tells two turns apart before either root has come.
            if item.trace_id and not seen.conflicted and ref_of(item) not in self._tree.parents:
                group = self._span_group(ref_of(item)).find()
                if group.rank == _SPAN:
                    group.rank = _ROOT
        for seen in openings:
            values = seen.record.attributes
            line = (
                self._group(_TURN, values[keys.LINE_ID], values.get(keys.SESSION)) if keys.LINE_ID in values else None
            )
            if not seen.conflicted:
                self._bind([*self._names[seen], line], weak=False)

    def _bind_work(self, observations: Sequence[Seen], calls: Sequence[Call], tools: Sequence[ToolCall]) -> None:
        # A background subagent's events carry the id of whichever prompt is current, so they are weak evidence.
        evidence = [(is_main_thread(call.values), call.trusted) for call in calls if len(call.trusted) > 1]
        evidence += [
            (is_main_thread(seen.record.attributes), [seen])
            for seen in observations
            if len(self._names[seen]) > 1 and not seen.conflicted
        ]
        # A deferred tool runs in a later turn than the one that asked for it, so a tool call is weak evidence too.
        evidence += [(False, tool.observations) for tool in tools if len(tool.sources) > 1]
        for strong, together in evidence:
            if strong:
                self._bind([group for seen in together for group in self._names[seen]], weak=False)
        self._bind_subagents(observations, tools)
        for _, together in evidence:
            self._bind([group for seen in together for group in self._names[seen]], weak=True)

    def _bind_subagents(self, observations: Sequence[Seen], tools: Sequence[ToolCall]) -> None:
        if not any(group.rank == _AGENT for group in self._groups.values()):
            return
        launchers: dict[object, Group | None] = {}
        for tool in tools:
            seen = tool.observations[0] if tool.observations else tool.asked_by and tool.asked_by.observations[0]
            if seen and tool.id:
                session = seen.record.attributes.get(keys.SESSION)
                launchers[scoped(tool.id, session)] = _best(self._names[seen])
                if launched := tool.value(keys.LAUNCHED_AGENT):
                    launchers[launched, session] = _best(self._names[seen])
        prompts: dict[object, Group | None] = {}
        for seen in observations:
            get = seen.record.attributes.get
            session = get(keys.SESSION)
            if seen.record.type == record.PROMPT_SUBMITTED and get(keys.TRANSCRIPT_PROMPT_ID):
                prompts[get(keys.TRANSCRIPT_PROMPT_ID), session] = _best(self._names[seen])
            elif seen.record.identity == "history_record" and get(keys.AGENT_ID) and not get(keys.TURN_ID):
                launched_by = get(keys.LAUNCHED_BY)
                launcher = launchers.get(scoped(launched_by, session)) if launched_by else None
                launcher = launcher or launchers.get((get(keys.AGENT_ID), session))
                if launcher is None and not launched_by:
                    launcher = prompts.get((get(keys.TRANSCRIPT_PROMPT_ID), session))
                _merge(launcher, self._names[seen][0], weak=True)

    @staticmethod
    def _bind(groups: Sequence[Group | None], *, weak: bool) -> None:
        for one, other in pairwise(groups):
            _merge(one, other, weak=weak)

    def _follow_best_source(self, calls: Sequence[Call], tools: Sequence[ToolCall]) -> None:
        """The observations of one call stand in one loop: that of the best source that names any."""
        homes = self._homes
        for together in (*(call.observations for call in calls), *(tool.observations for tool in tools)):
            if len(together) > 1:
                named = [group for seen in together if (group := homes[seen])]
                home = named[0] if named and together[0].record.end else _best(named)
                for seen in together:
                    if not seen.record.end:
                        homes[seen] = home

    def _place_by_time(self, rootless: list[Group]) -> None:
        by_session: dict[str | None, list[Group]] = {}
        for group in self.loops():
            if group.root:
                by_session.setdefault(group.root.record.attributes.get(keys.SESSION), []).append(group)
        intervals = {session: _Intervals(groups) for session, groups in by_session.items()}
        for group in rootless:
            session, span = group.session, group.first_span
            if group.rank == _ROOT or session not in intervals:
                continue
            holders = []
            if span:
                holders = [
                    held for held, root in intervals[session].holding(span.time) if root.trace_id == span.trace_id
                ]
                del holders[1:]
            if not holders and session and group.rank <= _TURN:
                holders = [held for held, _ in intervals[session].holding(min(s.record.time for s in group.members))]
            if len(holders) == 1:
                _merge(holders[0], group)
                holders[0].placed_by_time = True

    @staticmethod
    def _gather_orphans(rootless: list[Group]) -> None:
        """The stray spans of one trace and session are one provisional loop, unless prompts tell them apart."""
        latest: dict[object, Group] = {}
        with_spans = [(span, group) for group in rootless if (span := group.first_span)]
        for span, group in sorted(with_spans, key=lambda pair: (pair[0].time, pair[1].link)):
            key = (span.namespace, span.trace_id, group.session)
            if not _merge(latest.get(key), group):
                latest[key] = group


class _Intervals:
    def __init__(self, rooted: list[Group]) -> None:
        pairs = [(group, group.root.record) for group in rooted if group.root]
        self._pairs = sorted(pairs, key=lambda pair: (pair[1].time, pair[1].span_id))
        self._latest_end = list(accumulate((root.end for _, root in self._pairs), max))

    def holding(self, time: int) -> list[tuple[Group, Record]]:
        """Return the roots whose interval holds the time, the latest to start first."""
        at = bisect_right(self._pairs, time, key=lambda pair: pair[1].time)
        found: list[tuple[Group, Record]] = []
        while at and self._latest_end[at - 1] >= time and len(found) < 16:
            at -= 1
            if self._pairs[at][1].end >= time:
                found.append(self._pairs[at])
        return found


def _best(groups: Iterable[Group]) -> Group | None:
    best = None
    for candidate in groups:
        group = candidate.find()
        if best is None or group.rank < best.rank:
            best = group
    return best
