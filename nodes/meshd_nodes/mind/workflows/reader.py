"""Reading on a Hand to answer a person's request, outside any turn."""

from contextlib import closing
from typing import Any, Final

import trio
from attrs import evolve

from meshd_nodes.client.model_calls import ModelCall
from meshd_nodes.client.run import new_id
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.hands.deny_rules import DenyRules
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.workflows.calls import value_of
from meshd_nodes.mind.workflows.places import current
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import Call
from meshd_protocol.workflows.specs import Place

_READ_TIMEOUT: Final = 30.0


class Reader:
    """Reads with a model's rights. Nobody is there to approve, so a read that asks is refused."""

    def __init__(self, peers: Peers, runs: Runs, rules: DenyRules) -> None:
        self._peers = peers
        self._runs = runs
        self._rules = rules

    async def read(self, device: str, tool: str, **args: Any) -> Any:
        """The result of a tool that only reads a `path`."""
        self._rules.check(self._rules.in_force(), device, tool, args)
        call, ended = Call(new_id(), tool, args, "model"), False
        try:
            with (
                trio.move_on_after(_READ_TIMEOUT),
                closing(self._runs.connect("")) as mesh,
                ModelCall.submit(mesh, device, call, harmless=True) as run,
            ):
                if await run.until(lambda progress: progress.state == "waiting"):
                    raise MeshError(
                        Code.DENIED,
                        f"{device} asks for approval before {args['path']} is read. "
                        "Choose a folder that it shares with this Mind.",
                    )
                ended = True
                return value_of(run.outcome(), device, args["path"])
        finally:
            if not ended:
                self._runs.cancel_soon(device, call.id)
        raise MeshError(Code.UNREACHABLE, f"{device} did not answer within {_READ_TIMEOUT:g} s.")

    async def existing(self, place: Place) -> Place:
        """The place as it is to be stored. Raises unless its folder can be read."""
        place = current(self._peers, evolve(place, folder=place.folder or "."))
        await self.read(place.device, "list_dir", path=place.folder, limit=1)
        return place
