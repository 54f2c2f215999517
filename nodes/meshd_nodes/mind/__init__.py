"""The Mind: conversations with a model that works through Hands.

Each folder imports only those before it: log, models, context, hands, approvals, tools, turns,
and then workflows, schedules and artifacts. `api` answers Faces, and `mind` wires it all together.
"""
