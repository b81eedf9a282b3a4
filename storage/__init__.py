"""Records, the ledger derived from them, and the queries on both."""
