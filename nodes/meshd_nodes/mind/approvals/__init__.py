"""Who answers for a model's call, and the inbox of those that wait for a person."""
