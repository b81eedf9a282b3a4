-- The ledger, for both engines. All of it is derived from the records, so a new version replaces it whole.
-- Times are Unix nanoseconds. `refs` and `members` are packed (time, digest) pairs: addresses of records.

-- Each model's list prices as they were first used.
CREATE TABLE prices (realm $text, model $text, sheet $text NOT NULL, PRIMARY KEY (realm, model)) $by_key;

CREATE TABLE units (
    realm $text NOT NULL, unit $int NOT NULL, first $int NOT NULL, identities $blob NOT NULL, members $blob NOT NULL,
    PRIMARY KEY (realm, unit)
);
CREATE INDEX units_by_age ON units (realm, first, unit);

CREATE TABLE links (realm $text, link $int, unit $int, PRIMARY KEY (realm, link, unit)) $by_key;

CREATE TABLE ledger_counts (realm $text, name $text, count $int NOT NULL, PRIMARY KEY (realm, name)) $hot;

CREATE TABLE conflicts (
    realm $text, unit $int, n $int, time $int NOT NULL, digest $int NOT NULL, refs $blob NOT NULL,
    PRIMARY KEY (realm, unit, n)
) $by_key;

CREATE TABLE loops (
    realm $text NOT NULL, unit $int NOT NULL, n $int NOT NULL,
    scope $int NOT NULL, extent_start $int NOT NULL, extent_end $int NOT NULL, state $int NOT NULL, orphan_key $int,
    id $int NOT NULL, first_seen $int NOT NULL,
    cost $int NOT NULL, duration $int NOT NULL, wait $int NOT NULL,  -- -1 when unknown
    tags $text NOT NULL, summary $blob NOT NULL,
    PRIMARY KEY (realm, unit, n)
);
CREATE INDEX loops_by_time ON loops (realm, first_seen, id);
CREATE INDEX loops_by_cost ON loops (realm, cost, id, first_seen);
CREATE INDEX loops_by_duration ON loops (realm, duration, id, first_seen);
CREATE INDEX loops_by_scope ON loops (realm, scope, extent_end, extent_start);
CREATE INDEX loops_with_orphan_key ON loops (realm, orphan_key) WHERE orphan_key IS NOT NULL;

-- A session's part in a unit. `sequence` stands for whatever numbered its log events: the process, else the session.
CREATE TABLE session_activity (
    realm $text NOT NULL, unit $int NOT NULL, n $int NOT NULL, session $text NOT NULL,
    first $int NOT NULL, last $int NOT NULL, sequence $int, last_number $int, runs $blob,
    PRIMARY KEY (realm, unit, n)
);
CREATE INDEX session_activity_by_session ON session_activity (realm, session, first, last, unit);
CREATE INDEX session_activity_by_sequence ON session_activity (realm, sequence, last_number) WHERE sequence IS NOT NULL;

-- Log events that never came: those below `number` in a sequence, sent between `first` and `last`. `scope` is as in `loops`.
CREATE TABLE holes (
    realm $text NOT NULL, sequence $int NOT NULL, number $int NOT NULL, scope $int NOT NULL, session $text NOT NULL,
    first $int NOT NULL, last $int NOT NULL, events $int NOT NULL
);
CREATE INDEX holes_by_sequence ON holes (realm, sequence, number);
CREATE INDEX holes_by_scope ON holes (realm, scope, first);

-- All of a session's session_activity in one row. `id` is the hash of `session`.
CREATE TABLE sessions (
    realm $text, id $int, session $text NOT NULL, first $int NOT NULL, last $int NOT NULL,
    PRIMARY KEY (realm, id)
) $by_key;
CREATE INDEX sessions_by_last ON sessions (realm, last, session, first);

CREATE TABLE dimensions (realm $text, id $int, body $text NOT NULL, PRIMARY KEY (realm, id)) $by_key;

-- One row for each call, tool call and loop. The views of ../schema.py show them to other programs.
CREATE TABLE facts (
    realm $text, unit $int, n $int, start $int NOT NULL, session $text NOT NULL, dimensions $int NOT NULL,
    tool $text, outcome $text, execution_ms $int, wait_ms $int, loop $int,
    turn_cost $int, turn_ms $int, first_token_ms $int, $measures,
    PRIMARY KEY (realm, unit, n)
) $by_key;
CREATE INDEX facts_by_time ON facts (realm, start);

-- Facts added up over UTC blocks of `width` minutes, with the spreads that give their medians.
CREATE TABLE sums (
    realm $text, width $int, start $int, dimensions $int, $measures, $spreads,
    PRIMARY KEY (realm, width, start, dimensions)
) $hot;

CREATE TABLE session_sums (
    realm $text, width $int, start $int, session $text, dimensions $int, $measures, $spreads,
    PRIMARY KEY (realm, width, start, session, dimensions)
) $hot;
CREATE INDEX session_sums_by_session ON session_sums (realm, session, width, start);

-- Log-scale bins of a UTC day's tool times. A permission wait has the outcome 'wait'; bin -1 is an unknown time.
CREATE TABLE tool_bins (
    realm $text, start $int, tool $text, outcome $text, bin $int, facts $int, total_ms $int,
    PRIMARY KEY (realm, start, tool, outcome, bin)
) $hot;

-- The same for each set of dimensions. It is read only under a filter, since it has many more rows.
CREATE TABLE dimension_bins (
    realm $text, start $int, dimensions $int, tool $text, outcome $text, bin $int, facts $int, total_ms $int,
    PRIMARY KEY (realm, start, dimensions, tool, outcome, bin)
) $hot;

-- The second stage: each thread's requests, in pieces. `context` is the thread's state before the piece.
-- `awaits` is the `key` of the piece that it continues, if that is not the one before it, as after a fork or a rewind.
CREATE TABLE segments (
    realm $text NOT NULL, unit $int NOT NULL, n $int NOT NULL, thread $int NOT NULL, start $int NOT NULL,
    session $text NOT NULL, dimensions $int NOT NULL, loop $int, key $int, awaits $int,
    carry $blob NOT NULL, signs $blob NOT NULL, causes $blob NOT NULL, context $blob NOT NULL, body $blob NOT NULL,
    PRIMARY KEY (realm, unit, n)
);
CREATE INDEX segments_by_thread ON segments (realm, thread, start);
CREATE INDEX segments_by_time ON segments (realm, start);
CREATE INDEX segments_by_key ON segments (realm, key) WHERE key IS NOT NULL;
CREATE INDEX segments_that_await ON segments (realm, awaits) WHERE awaits IS NOT NULL;

-- The causes and the signs of segments, added up over UTC blocks. `dimensions` 0 holds those of all dimensions.
CREATE TABLE breakdowns (
    realm $text, dimensions $int, width $int, start $int, causes $blob NOT NULL, signs $blob NOT NULL,
    PRIMARY KEY (realm, width, start, dimensions)
);
