-- The ledger, for both engines. All of it is derived from the records, so a new version replaces it whole.
-- Times are Unix nanoseconds. `refs` and `members` are packed (time, digest) pairs: addresses of records.

-- Each model's list prices as they were first used.
CREATE TABLE prices (realm $text, model $text, sheet $text NOT NULL, PRIMARY KEY (realm, model)) $by_key;

-- A unit is the records that are counted (folded) together, normally one turn. In other tables, `n` numbers its rows.
-- `counts` is the unit's share of `ledger_counts`.
CREATE TABLE units (
    realm $text NOT NULL, unit $int NOT NULL, first $int NOT NULL, counts $blob NOT NULL, members $blob NOT NULL,
    PRIMARY KEY (realm, unit)
);
CREATE INDEX units_by_age ON units (realm, first, unit);

-- The hashes by which a new record finds the units that it belongs with.
CREATE TABLE links (realm $text, link $int, unit $int, PRIMARY KEY (realm, link, unit)) $by_key;

-- Counts of requests, duplicates and conflicts over all time. Only the counts of requests have a `model`.
CREATE TABLE ledger_counts (
    realm $text, name $text, model $text, count $int NOT NULL, PRIMARY KEY (realm, name, model)
) $hot;

-- Records that have one source key and differ.
CREATE TABLE conflicts (
    realm $text, unit $int, n $int, time $int NOT NULL, digest $int NOT NULL, refs $blob NOT NULL,
    PRIMARY KEY (realm, unit, n)
) $by_key;

-- `scope` to `orphan_key` are the loop's time extent (../../ledger/time_extents.py).
CREATE TABLE loops (
    realm $text NOT NULL, unit $int NOT NULL, n $int NOT NULL,
    scope $int NOT NULL, extent_start $int NOT NULL, extent_end $int NOT NULL, state $int NOT NULL, orphan_key $int,
    id $int NOT NULL, first_seen $int NOT NULL, last_seen $int NOT NULL,
    cost $int NOT NULL, duration $int NOT NULL, wait $int NOT NULL,  -- -1 when unknown
    trace_id $text, tags $text NOT NULL, summary $blob NOT NULL,
    epoch $int NOT NULL,  -- of the fold that last changed the loop
    PRIMARY KEY (realm, unit, n)
);
CREATE INDEX loops_by_time ON loops (realm, first_seen, id);
CREATE INDEX loops_by_cost ON loops (realm, cost, id, first_seen);
CREATE INDEX loops_by_duration ON loops (realm, duration, id, first_seen);
CREATE INDEX loops_by_scope ON loops (realm, scope, extent_end, extent_start);
CREATE INDEX loops_by_trace ON loops (realm, trace_id) WHERE trace_id IS NOT NULL;
CREATE INDEX loops_with_orphan_key ON loops (realm, orphan_key) WHERE orphan_key IS NOT NULL;
CREATE INDEX loops_by_epoch ON loops (realm, epoch, id);
CREATE INDEX loops_without_root ON loops (realm, last_seen, id) WHERE state = 0;

-- For the feed of changes: the loops that were merged away or erased. All removals after the epoch `start` are listed.
CREATE TABLE removed_loops (realm $text, epoch $int, id $int, PRIMARY KEY (realm, epoch, id)) $by_key;
CREATE TABLE feeds (realm $text PRIMARY KEY, start $int NOT NULL) $by_key;

-- A session's part in a unit. `sequence` stands for whatever numbered its log events: the process, else the session.
CREATE TABLE session_activity (
    realm $text NOT NULL, unit $int NOT NULL, n $int NOT NULL, session $text NOT NULL,
    first $int NOT NULL, last $int NOT NULL, sequence $int, last_number $int, runs $blob,
    PRIMARY KEY (realm, unit, n)
);
CREATE INDEX session_activity_by_session ON session_activity (realm, session, first, last, unit);
CREATE INDEX session_activity_by_last ON session_activity (realm, session, last);
CREATE INDEX session_activity_by_sequence ON session_activity (realm, sequence, last_number) WHERE sequence IS NOT NULL;

-- Log events that never came: those below `number` in a sequence, sent between `first` and `last`. `scope` is as in `loops`.
CREATE TABLE holes (
    realm $text NOT NULL, sequence $int NOT NULL, number $int NOT NULL, scope $int NOT NULL, session $text NOT NULL,
    first $int NOT NULL, last $int NOT NULL, events $int NOT NULL
);
CREATE INDEX holes_by_sequence ON holes (realm, sequence, number);
CREATE INDEX holes_by_scope ON holes (realm, scope, first);

-- A session's first and last moment. `id` is the hash of `session`.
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

-- Each thread's requests, in segments. `context` is the thread's state before the segment.
-- `parent_key` is the `key` of the segment that it continues, if that is not the previous one, as after a fork.
CREATE TABLE segments (
    realm $text NOT NULL, unit $int NOT NULL, n $int NOT NULL, thread $int NOT NULL, start $int NOT NULL,
    session $text NOT NULL, dimensions $int NOT NULL, loop $int, key $int, parent_key $int,
    carry $blob NOT NULL, indicators $text, causes $text, context $blob NOT NULL, body $blob NOT NULL,
    PRIMARY KEY (realm, unit, n)
);
CREATE INDEX segments_by_thread ON segments (realm, thread, start);
CREATE INDEX segments_by_time ON segments (realm, start);
CREATE INDEX segments_by_key ON segments (realm, key) WHERE key IS NOT NULL;
CREATE INDEX segments_by_parent ON segments (realm, parent_key) WHERE parent_key IS NOT NULL;

-- The six rollups, which ../../updating/rollups.py declares. Each row adds up a UTC block of `width` minutes.
-- A histogram, `causes` and `indicators` are packed counts (../../ledger/counts.py).
CREATE TABLE sums (
    realm $text, width $int, start $int, dimensions $int, $measures, $histograms,
    PRIMARY KEY (realm, width, start, dimensions)
) $hot;

CREATE TABLE session_sums (
    realm $text, width $int, start $int, session $text, dimensions $int, $measures, $histograms,
    PRIMARY KEY (realm, width, start, session, dimensions)
) $hot;
CREATE INDEX session_sums_by_session ON session_sums (realm, session, width, start);

-- Tool times in log-scale buckets. A wait for permission has the outcome 'wait'; bucket -1 is an unknown time.
CREATE TABLE tool_buckets (
    realm $text, width $int, start $int, tool $text, outcome $text, bucket $int, facts $int, total_ms $int,
    PRIMARY KEY (realm, width, start, tool, outcome, bucket)
) $hot;

CREATE TABLE cause_sums (
    realm $text, width $int, start $int, segments $int, causes $text, indicators $text,
    PRIMARY KEY (realm, width, start)
);

-- The last two again, for each set of dimensions. These have many more rows, and only a filtered report reads them.
CREATE TABLE dimension_tool_buckets (
    realm $text, width $int, start $int, dimensions $int, tool $text, outcome $text, bucket $int,
    facts $int, total_ms $int,
    PRIMARY KEY (realm, width, start, dimensions, tool, outcome, bucket)
) $hot;

CREATE TABLE dimension_cause_sums (
    realm $text, width $int, start $int, dimensions $int, segments $int, causes $text, indicators $text,
    PRIMARY KEY (realm, width, start, dimensions)
);
