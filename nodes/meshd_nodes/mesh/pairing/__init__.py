"""From a short code or a token to two pinned keys and a grant each way."""
