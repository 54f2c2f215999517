"""Other vendors' agents, driven through the Agent Client Protocol."""
