"""How much real work a model gets done through the Mind. `scripts/eval` runs it."""
