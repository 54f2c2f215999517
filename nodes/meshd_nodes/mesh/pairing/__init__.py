"""From a short code to two pinned keys and a grant each way."""
