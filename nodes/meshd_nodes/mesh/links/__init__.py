"""One standing link to each peer, direct or through a relay."""
