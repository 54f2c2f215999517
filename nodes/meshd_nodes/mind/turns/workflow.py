"""What the core knows of a workflow. The table of them is filled in `workflows/table.py`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from attrs import frozen

from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.tools.calls import OwnTool
from meshd_nodes.mind.turns.turn import Turn
from meshd_protocol.workflows.specs import WorkflowSpec

RunTurn = Callable[[Turn, WorkflowSpec], Awaitable[None]]


@frozen
class Workflow:
    """One kind of long work: a conversation whose turns are driven by code of its own."""

    # Does the work of one turn. A `MeshError` fails the turn, and a stop cancels it.
    run: RunTurn
    # Registers its methods.
    serve: Callable[[Dispatcher], None]
    # Called just before a turn ends that a stop, a crash or a budget has cut short.
    after_stop: Callable[[Conversation], None] | None = None
    # Offered to the model in every conversation.
    tools: Sequence[OwnTool[Any]] = ()
    # If not, its input is accepted on a Mind that has no model set.
    needs_model: bool = True
    # Whether `run` keeps nothing outside the log before and between its calls of `converse`, so
    # that after a restart it can begin again. If not, a restart waits for its turn.
    resumable: bool = False
    # If not, its input is no question: no fault of the model's settings refuses it, `last` never
    # means its conversation, and no model sees that conversation's history.
    converses: bool = True


Workflows = Mapping[str, Workflow]  # By the `kind` of a spec.
