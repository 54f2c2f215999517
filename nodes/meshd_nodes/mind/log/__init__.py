"""Each conversation's append-only log of events, and subscriptions to it."""
