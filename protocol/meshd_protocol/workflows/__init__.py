"""The records of long work: missions, candidates, projects, agents, schedules and artifacts."""
