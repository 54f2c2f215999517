"""The life of a run: admission, approval, the journal, execution and its followers."""
