"""Decides which loop (one turn of the agent) each observation (a deduplicated record) belongs to.

Each source knows a turn by another name: spans by the root span, events by the prompt id, and a transcript by the
opening line or by the run of a subagent. Every name starts as a group of its own. Two groups merge when something
carries both names, such as an event with a span id, or a request that two sources saw. The strongest evidence comes
first, and two groups with different root spans never merge. Groups that still lack a root are then placed by time.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice, pairwise
from operator import attrgetter
from typing import Self

from mapping.model import record
from mapping.model.record import SafeRecord
from storage.ledger.calls import Call
from storage.ledger.evidence import EVENT, SPAN, TRANSCRIPT, StoredRecord, merged_fields
from storage.ledger.intervals import grouped, time_of
from storage.ledger.links import (
    CALL_TYPES,
    SpanRef,
    id_link,
    is_main_thread,
    parent_ref_of,
    prompt_names,
    ref_of,
    scoped,
    span_link,
)
from storage.ledger.tool_calls import ToolCall

# The kinds of name, the best first: a root span, a prompt id, a transcript's opening line, the top of a broken chain
# of spans, and a subagent's run. Each of the first three stands for a whole turn.
_ROOT, _PROMPT, _TURN, _SPAN, _AGENT = range(5)
_MAX_OVERLAPPING_ROOTS = 16


class SpanTree:
    """The parent of each span in a unit. The tree may be broken, very deep, or even hold cycles."""

    def __init__(self, observations: Iterable[StoredRecord]) -> None:
        self.roots: dict[SpanRef, StoredRecord] = {}
        self.parents: dict[SpanRef, SpanRef] = {}
        self._tops: dict[SpanRef, SpanRef] = {}
        disputed = set()  # spans whose variants name different parents
        for observation in observations:
            item = observation.record
            ref = ref_of(item)
            if item.type == record.INTERACTION:
                self.roots[ref] = observation
            elif item.parent_span_id and observation.fields.intended_type != record.INTERACTION:
                parent = parent_ref_of(item)
                if self.parents.setdefault(ref, parent) != parent:
                    disputed.add(ref)
        for ref in disputed.union(self.roots):
            self.parents.pop(ref, None)

    def top(self, ref: SpanRef) -> SpanRef:
        """Return the nearest interaction above a span, or else the span at which the chain of parents breaks off."""
        tops = self._tops
        path: dict[SpanRef, None] = {}
        while ref not in tops and ref in self.parents and ref not in path:
            path[ref] = None
            ref = self.parents[ref]
        if ref in path:
            # A cycle has no top, so its smallest span stands in, wherever the walk began.
            steps = list(path)
            top = min(steps[steps.index(ref) :])
        else:
            top = tops.get(ref, ref)
        tops.update(dict.fromkeys(path, top))
        return top


class DisjointSet:
    """A node of a union-find structure: `find` leads to the set that has absorbed this one."""

    merged_into: Self | None = None

    def find(self) -> Self:
        group = self
        while group.merged_into:
            group.merged_into = group.merged_into.merged_into or group.merged_into
            group = group.merged_into
        return group


class Group(DisjointSet):
    """The observations that are known to belong to one turn."""

    def __init__(self, rank: int, link: int, root: StoredRecord | None = None) -> None:
        self.rank = rank  # the kind of its best name; `_ROOT` also while a root that an event names is missing
        self.link = link  # the link of that name: the loop's id
        self.root = root
        self.members: list[StoredRecord] = []
        self.placed_by_time = False  # the root took in another group only because its interval held that group

    @property
    def first_span(self) -> SafeRecord | None:
        return min((member.record for member in self.members if member.source == SPAN), key=time_of, default=None)

    @property
    def session(self) -> str | None:
        """Where sessions differ, as after a fork, telemetry wins, and then a message, whose original is known."""
        if self.root and self.root.fields.session:
            return self.root.fields.session
        named = [member for member in self.members if member.fields.session]
        named.sort(key=lambda member: (member.source, member.record.type not in CALL_TYPES, member.address))
        return named[0].fields.session if named else None


def _merge(one: Group | None, other: Group | None, *, weak: bool = False) -> bool:
    """Merge two groups under the better name, and return whether they are now one.

    Weak evidence may place a stray span or subagent in a turn, but may not make one turn out of two.
    """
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
    def __init__(self, observations: Sequence[StoredRecord], calls: Sequence[Call], tools: Sequence[ToolCall]) -> None:
        self._tree = tree = SpanTree(observations)
        self._groups: dict[object, Group] = {
            ref: Group(_ROOT, span_link(*ref), None if root.conflicted else root) for ref, root in tree.roots.items()
        }
        # For each observation, the groups of the names that the observation carries.
        self._names = {observation: self._names_of(observation) for observation in observations}
        self._bind_openings(observations)
        self._bind_work(observations, calls, tools)
        self._add_members(calls, tools)
        if rootless := [group for group in self.loops() if group.root is None]:
            self._place_by_time(rootless)
            self._gather_orphans([group for group in self.loops() if group.root is None])

    def loops(self) -> list[Group]:
        """Return the groups that are loops: each has the name of a whole turn, or at least a span."""
        return [
            group
            for group in self._groups.values()
            if group.members and (group.rank <= _TURN or any(member.source == SPAN for member in group.members))
        ]

    def _group(self, rank: int, native_id: str, session: str | None) -> Group:
        link = id_link(native_id, session)
        if (rank, link) not in self._groups:
            self._groups[rank, link] = Group(rank, link)
        return self._groups[rank, link]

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
        """A prompt is the strongest evidence, since it names its root span, its prompt id and its transcript line."""
        openings = [each for each in observations if each.record.type in (record.USER_PROMPT, record.PROMPT_SUBMITTED)]
        for opening in openings:
            item = opening.record
            # A prompt event points at its root span, which tells two turns apart before either root has come.
            if item.trace_id and not opening.conflicted and ref_of(item) not in self._tree.parents:
                group = self._span_group(ref_of(item)).find()
                if group.rank == _SPAN:
                    group.rank = _ROOT
        for opening in openings:
            fields = opening.fields
            line = self._group(_TURN, fields.line_id, fields.session) if fields.line_id else None
            if not opening.conflicted:
                for one, other in pairwise([*self._names[opening], line]):
                    _merge(one, other)

    def _bind_work(
        self, observations: Sequence[StoredRecord], calls: Sequence[Call], tools: Sequence[ToolCall]
    ) -> None:
        """Merge the names that one request, one event or one tool call carries. Only the main thread's are strong."""
        witnesses = [(call.fields, call.trusted) for call in calls if len(call.trusted) > 1]
        witnesses += [
            (each.fields, [each]) for each, names in self._names.items() if len(names) > 1 and not each.conflicted
        ]
        for fields, together in witnesses:
            if is_main_thread(fields):
                self._bind(together, weak=False)
        if any(group.rank == _AGENT for group in self._groups.values()):
            self._bind_subagents(observations, tools)
        # A background subagent's events carry the id of the current prompt, which may belong to a later turn.
        for _, together in witnesses:
            self._bind(together, weak=True)
        # A deferred tool runs in a later turn than the turn that asked for the tool.
        for tool in tools:
            if len(tool.observations) > 1 and len(tool.sources) > 1:
                self._bind(tool.observations, weak=True)

    def _bind(self, together: Sequence[StoredRecord], *, weak: bool) -> None:
        for one, other in pairwise(group for each in together for group in self._names[each]):
            _merge(one, other, weak=weak)

    def _bind_subagents(self, observations: Sequence[StoredRecord], tools: Sequence[ToolCall]) -> None:
        """Put each run of a subagent into the turn that launched or resumed the subagent."""
        launches = sorted((tool for tool in tools if tool.id), key=time_of)
        by_tool_use = grouped(launches, lambda tool: scoped(tool.id or "", tool.first_observation.fields.session))
        by_agent = grouped(launches, lambda tool: (tool.fields.launched_agent, tool.first_observation.fields.session))
        by_prompt: dict[object, Group | None] = {
            (each.fields.transcript_prompt_id, each.fields.session): _best(self._names[each])
            for each in observations
            if each.fields.transcript_prompt_id and not each.fields.agent_id
        }
        for observation in observations:
            fields = merged_fields([observation])
            if observation.source != TRANSCRIPT or not fields.agent_id or fields.turn_id:
                continue
            own = by_tool_use[scoped(fields.launched_by or "", fields.session)]
            own = own or by_agent[fields.agent_id, fields.session]
            earlier = [tool for tool in own if (tool.asked_by or tool).time <= observation.time] or own[:1]
            launcher = _best(self._names[earlier[-1].first_observation]) if earlier else None
            prompted = None if fields.launched_by else by_prompt.get((fields.transcript_prompt_id, fields.session))
            # The launch of a resumed subagent lies in an earlier turn, so the prompt id is the better guide.
            turn = (prompted or launcher) if fields.resumed_at_ms else (launcher or prompted)
            _merge(turn, self._names[observation][0], weak=True)

    def _add_members(self, calls: Sequence[Call], tools: Sequence[ToolCall]) -> None:
        """Put all observations of a request or tool call into one loop: the span's, or else the best-named loop."""
        homes = {observation: _best(names) for observation, names in self._names.items()}
        for together in (*(call.observations for call in calls), *(tool.observations for tool in tools)):
            if len(together) > 1:
                named = [group for each in together if (group := homes[each])]
                home = named[0] if named and together[0].source == SPAN else _best(named)
                for observation in together:
                    if observation.source != SPAN:
                        homes[observation] = home
        for observation, home in homes.items():
            if home:
                home.members.append(observation)

    def _place_by_time(self, rootless: list[Group]) -> None:
        """Merge each group that lacks a root into the root of its session that was running when the group began."""
        by_session = grouped((group.root for group in self.loops() if group.root), lambda root: root.fields.session)
        indexes = {session: _RootIndex(roots) for session, roots in by_session.items()}
        for group in rootless:
            session, span = group.session, group.first_span
            if group.rank == _ROOT or session not in indexes:
                continue
            # Spans go to the latest root of their trace. Without a trace in common, only a single root is proof.
            running = indexes[session].running_at(span.time) if span else []
            holders = [root for root in running if span and root.trace_id == span.trace_id][:1]
            if not holders and session and group.rank <= _TURN:
                holders = indexes[session].running_at(min(member.record.time for member in group.members))
            if len(holders) == 1:
                holder = self._groups[ref_of(holders[0])]
                _merge(holder, group)
                holder.placed_by_time = True

    @staticmethod
    def _gather_orphans(rootless: list[Group]) -> None:
        """The stray spans of one trace and session are one provisional loop, unless prompts tell them apart."""
        latest: dict[object, Group] = {}
        with_spans = [(span, group) for group in rootless if (span := group.first_span)]
        for span, group in sorted(with_spans, key=lambda pair: (pair[0].time, pair[1].link)):
            key = (span.namespace, span.trace_id, group.session)
            if not _merge(latest.get(key), group):
                latest[key] = group


class _RootIndex:
    """The root spans of one session, in order of their starts."""

    def __init__(self, roots: list[StoredRecord]) -> None:
        self._spans = sorted((root.record for root in roots), key=attrgetter("time", "span_id"))
        self._latest_end = list(accumulate((span.end for span in self._spans), max))

    def running_at(self, time: int) -> list[SafeRecord]:
        """Return the roots whose interval holds the time, the latest to start first."""
        possible = range(bisect_left(self._latest_end, time), bisect_right(self._spans, time, key=time_of))
        running = (self._spans[at] for at in reversed(possible) if self._spans[at].end >= time)
        return list(islice(running, _MAX_OVERLAPPING_ROOTS))


def _best(groups: Iterable[Group]) -> Group | None:
    """Return the group with the best kind of name, and of equals the first."""
    return min(map(Group.find, groups), key=attrgetter("rank"), default=None)
