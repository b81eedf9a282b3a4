"""Generated activity for `looptally demo`. It passes the same filter and ledger as a real client's."""
