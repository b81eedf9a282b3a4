"""Why it cost what it did: the second stage of the ledger, over the requests of one thread in order."""
