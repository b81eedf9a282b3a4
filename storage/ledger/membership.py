"""Decides which loop each observation belongs to.

Every name that a turn goes by (its root span, its prompt id, its opening transcript line, a subagent it launched)
starts as a group of its own. Evidence merges groups, the strongest first, and never two that have different roots.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import NamedTuple, Self

from mapping.model import record
from mapping.model.record import Record
from storage.ledger.calls import Call
from storage.ledger.evidence import EVENT, SPAN, TRANSCRIPT, StoredRecord
from storage.ledger.links import CALL_TYPES, SpanRef, id_link, is_main_thread, prompt_names, ref_of, scoped, span_link
from storage.ledger.tool_calls import ToolCall


class SpanTree:
    def __init__(self, observations: Iterable[StoredRecord]) -> None:
        self.roots: dict[SpanRef, StoredRecord] = {}
        self.parents: dict[SpanRef, SpanRef] = {}
        self._tops: dict[SpanRef, SpanRef] = {}
        disputed = set()
        for observation in observations:
            item = observation.record
            ref = (item.namespace, item.trace_id, item.span_id)
            if item.type == record.INTERACTION:
                self.roots[ref] = observation
            elif item.parent_span_id and observation.fields.intended_type != record.INTERACTION:
                parent = (item.namespace, item.trace_id, item.parent_span_id)
                if self.parents.setdefault(ref, parent) != parent:
                    disputed.add(ref)
        for ref in disputed.union(self.roots):
            self.parents.pop(ref, None)

    def top(self, ref: SpanRef) -> SpanRef:
        """Return the nearest interaction above a span, else the id at which its chain breaks off."""
        tops = self._tops
        if ref in tops:
            return tops[ref]
        path: dict[SpanRef, None] = {}
        while ref not in tops and ref in self.parents and ref not in path:
            path[ref] = None
            ref = self.parents[ref]
        if ref in path:
            steps = list(path)
            top = min(steps[steps.index(ref) :])
        else:
            top = tops.get(ref, ref)
        for step in path:
            tops[step] = top
        return top


class DisjointSet:
    merged_into: Self | None = None

    def find(self) -> Self:
        group = self
        while group.merged_into:
            group.merged_into = group.merged_into.merged_into or group.merged_into
            group = group.merged_into
        return group


# The kinds of name, the best first.
_ROOT, _PROMPT, _TURN, _SPAN, _AGENT = range(5)
_time = attrgetter("time")


class Group(DisjointSet):
    def __init__(self, rank: int, link: int, root: StoredRecord | None = None) -> None:
        self.rank = rank  # the best kind of name that it has; `_ROOT` also when the root is named but has not come
        self.link = link  # the link of that name: the loop's id
        self.root = root
        self.members: list[StoredRecord] = []
        self.placed_by_time = False

    @property
    def first_span(self) -> Record | None:
        return min((member.record for member in self.members if member.source == SPAN), key=_time, default=None)

    @property
    def session(self) -> str | None:
        """A live record knows best; of a transcript's, a message is the one that knows whether it is a copy."""
        if self.root and self.root.fields.session:
            return self.root.fields.session
        named = [member for member in self.members if member.fields.session]
        if len({member.fields.session for member in named}) > 1:
            named.sort(key=lambda member: (member.source, member.record.type not in CALL_TYPES, member.address))
        return named[0].fields.session if named else None


class _Launch(NamedTuple):
    time: int
    turn: Group | None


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
    def __init__(
        self, observations: Sequence[StoredRecord], calls: Sequence[Call], tools: Sequence[ToolCall], tree: SpanTree
    ) -> None:
        self._tree = tree
        self._groups: dict[object, Group] = {
            ref: Group(_ROOT, span_link(*ref), None if root.conflicted else root) for ref, root in tree.roots.items()
        }
        self._names = {observation: self._names_of(observation) for observation in observations}
        self._bind_openings(observations)
        self._bind_work(observations, calls, tools)
        self._homes = {observation: _best(names) for observation, names in self._names.items()}
        self._follow_best_source(calls, tools)
        for observation, home in self._homes.items():
            if home:
                home.members.append(observation)
        if rootless := [group for group in self.loops() if group.root is None]:
            self._place_by_time(rootless)
            self._gather_orphans([group for group in self.loops() if group.root is None])

    def loops(self) -> list[Group]:
        return [
            group
            for group in self._groups.values()
            if group.members and (group.rank <= _TURN or any(member.source == SPAN for member in group.members))
        ]

    def home(self, observation: StoredRecord) -> Group | None:
        group = self._homes[observation]
        return group.find() if group else None

    def _group(self, rank: int, native_id: str, session: str | None) -> Group:
        link = id_link(native_id, session)
        return self._groups.get((rank, link)) or self._groups.setdefault((rank, link), Group(rank, link))

    def _span_group(self, ref: SpanRef) -> Group:
        top = self._tree.top(ref)
        if top not in self._groups:
            self._groups[top] = Group(_SPAN, span_link(*top))
        return self._groups[top]

    def _names_of(self, observation: StoredRecord) -> tuple[Group, ...]:
        item, fields = observation.record, observation.fields
        names = (self._span_group(ref_of(item)),) if item.trace_id else ()
        if observation.source == EVENT:
            return (*names, *(self._group(_PROMPT, name, fields.session) for name in prompt_names(observation)))
        if observation.source == TRANSCRIPT and fields.turn_id:
            return (self._group(_TURN, fields.turn_id, fields.session),)
        if observation.source == TRANSCRIPT and fields.agent_id:
            run = f"run {fields.agent_id} {fields.resumed_at_ms}"
            return (self._group(_AGENT, run, fields.session),)
        return names

    def _bind_openings(self, observations: Sequence[StoredRecord]) -> None:
        openings = [each for each in observations if each.record.type in (record.USER_PROMPT, record.PROMPT_SUBMITTED)]
        for opening in openings:
            item = opening.record
            # A prompt event points at its interaction, so it tells two turns apart before either root has come.
            if item.trace_id and not opening.conflicted and ref_of(item) not in self._tree.parents:
                group = self._span_group(ref_of(item)).find()
                if group.rank == _SPAN:
                    group.rank = _ROOT
        for opening in openings:
            fields = opening.fields
            line = self._group(_TURN, fields.line_id, fields.session) if fields.line_id else None
            if not opening.conflicted:
                self._bind([*self._names[opening], line], weak=False)

    def _bind_work(
        self, observations: Sequence[StoredRecord], calls: Sequence[Call], tools: Sequence[ToolCall]
    ) -> None:
        # A background subagent's events carry the id of whichever prompt is current, so they are weak evidence.
        evidence = [(is_main_thread(call.fields), call.trusted) for call in calls if len(call.trusted) > 1]
        evidence += [
            (is_main_thread(each.fields), [each])
            for each, names in self._names.items()
            if len(names) > 1 and not each.conflicted
        ]
        # A deferred tool runs in a later turn than the one that asked for it, so a tool call is weak evidence too.
        evidence += [
            (False, tool.observations) for tool in tools if len(tool.observations) > 1 and len(tool.sources) > 1
        ]
        for is_strong, together in evidence:
            if is_strong:
                self._bind([group for each in together for group in self._names[each]], weak=False)
        if any(group.rank == _AGENT for group in self._groups.values()):
            self._bind_subagents(observations, tools)
        for _, together in evidence:
            self._bind([group for each in together for group in self._names[each]], weak=True)

    def _bind_subagents(self, observations: Sequence[StoredRecord], tools: Sequence[ToolCall]) -> None:
        """Each run of a subagent belongs to the turn that launched or resumed it."""
        launches: dict[object, list[_Launch]] = {}
        for tool in sorted(tools, key=_time):
            known = tool.observations or (tool.asked_by.observations if tool.asked_by else [])
            if known and tool.id:
                session = known[0].fields.session
                launch = _Launch((tool.asked_by or tool).time, _best(self._names[known[0]]))
                launches.setdefault(scoped(tool.id, session), []).append(launch)
                if agent := tool.fields.launched_agent:
                    launches.setdefault((agent, session), []).append(launch)
        turn_of_prompt: dict[object, Group | None] = {
            (each.fields.transcript_prompt_id, each.fields.session): _best(self._names[each])
            for each in observations
            if each.fields.transcript_prompt_id and not each.fields.agent_id
        }
        for observation in observations:
            fields = observation.named_fields
            if observation.source == TRANSCRIPT and fields.agent_id and not fields.turn_id:
                by_tool = launches.get(scoped(fields.launched_by or "", fields.session))
                by_agent = launches.get((fields.agent_id, fields.session))
                launcher = _last_before(by_tool or by_agent or [], observation.time)
                prompted = (
                    None if fields.launched_by else turn_of_prompt.get((fields.transcript_prompt_id, fields.session))
                )
                turn = (prompted or launcher) if fields.resumed_at_ms else (launcher or prompted)
                _merge(turn, self._names[observation][0], weak=True)

    @staticmethod
    def _bind(groups: Sequence[Group | None], *, weak: bool) -> None:
        for one, other in pairwise(groups):
            _merge(one, other, weak=weak)

    def _follow_best_source(self, calls: Sequence[Call], tools: Sequence[ToolCall]) -> None:
        """The observations of one call stand in one loop: that of the best source that names any."""
        homes = self._homes
        for together in (*(call.observations for call in calls), *(tool.observations for tool in tools)):
            if len(together) > 1:
                named = [group for each in together if (group := homes[each])]
                home = named[0] if named and together[0].source == SPAN else _best(named)
                for observation in together:
                    if observation.source != SPAN:
                        homes[observation] = home

    def _place_by_time(self, rootless: list[Group]) -> None:
        by_session: dict[str | None, list[Group]] = {}
        for group in self.loops():
            if group.root:
                by_session.setdefault(group.root.fields.session, []).append(group)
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
                holders = [held for held, _ in intervals[session].holding(min(m.record.time for m in group.members))]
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


def _last_before(launches: Sequence[_Launch], time: int) -> Group | None:
    earlier = [launch for launch in launches if launch.time <= time] or launches[:1]
    return earlier[-1].turn if earlier else None


def _best(groups: Iterable[Group]) -> Group | None:
    best = None
    for candidate in groups:
        group = candidate.find()
        if best is None or group.rank < best.rank:
            best = group
    return best
