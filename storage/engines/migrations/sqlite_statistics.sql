-- With no statistics, SQLite takes a realm for ten rows, and reads it whole sooner than look up some sessions.
-- These are fixed, so that plans do not depend on when a store was analysed: https://sqlite.org/lang_analyze.html
-- Each has the rows of the table, then how many of them share the first column of the index, the first two, and so on.
ANALYZE sqlite_schema;
DELETE FROM sqlite_stat1;
INSERT INTO sqlite_stat1 (tbl, idx, stat) VALUES
    ('facts', 'facts', '1000000 1000000 20 1'),
    ('facts', 'facts_by_time', '1000000 1000000 1'),
    ('holes', 'holes_by_sequence', '1000000 1000000 2 1'),
    ('holes', 'holes_by_scope', '1000000 1000000 2 1'),
    ('session_activity', 'sqlite_autoindex_session_activity_1', '1000000 1000000 1 1'),
    ('session_activity', 'session_activity_by_session', '1000000 1000000 20 1 1 1'),
    ('session_activity', 'session_activity_by_last', '1000000 1000000 20 1'),
    ('session_activity', 'session_activity_by_sequence', '1000000 1000000 20 1'),
    ('segments', 'sqlite_autoindex_segments_1', '1000000 1000000 2 1'),
    ('segments', 'segments_by_time', '1000000 1000000 1'),
    ('segments', 'segments_by_thread', '1000000 1000000 20 1'),
    ('segments', 'segments_by_key', '1000000 1000000 1'),
    ('segments', 'segments_by_parent', '1000 1000 1'),
    ('series', 'series', '1000000 1000000 1'),
    ('series', 'series_by_name', '1000000 1000000 200000 2000'),
    ('series', 'series_by_session', '1000000 1000000 10'),
    ('sessions', 'sessions', '1000000 1000000 1'),
    ('sessions', 'sessions_by_last', '1000000 1000000 1 1 1'),
    ('session_sums', 'session_sums', '1000000 1000000 500000 1000 2 1'),
    ('session_sums', 'session_sums_by_session', '1000000 1000000 20 10 2');
ANALYZE sqlite_schema;
