"""Keys, Noise, pairing codes, and the digests that approvals sign."""
