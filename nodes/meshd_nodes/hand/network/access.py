"""What one command may reach through the proxy, and the record of what it has tried."""

import os
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import trio
from attrs import Factory, define

from meshd_nodes.changes import Changes
from meshd_nodes.hand.policy import hosts
from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.runs.journal import Journal
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.sandbox.availability import sandbox_problem
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.mesh.forwards.sockets import resolve
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.handover import HandedAccess
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call, Origin
from meshd_protocol.states import State
from meshd_protocol.urls import Site
from meshd_protocol.wire.streams import STDERR
from meshd_protocol.workflows.agents import agent_of

_AUDITED_AS: Final = "connect"
_MOST_REACHED: Final = 1000
_MOST_BLOCKED: Final = 20
_LOOK_SECONDS: Final = 60.0  # An edit by hand is noticed only when the policy is asked for.

CurrentEvaluator = Callable[[str, Origin], Awaitable[Evaluator]]


@define(eq=False)
class Access:
    """One command's right to use the proxy, which it shows with `token`."""

    run: Run
    hosts: list[str]  # Besides those of the rules.
    token: str = Factory(lambda: secrets.token_hex(16))
    reached: set[str] = Factory(set)
    blocked: dict[str, str] = Factory(dict)  # Why, by host. Empty if it was not asked for.

    @property
    def agent(self) -> str:
        """The name of the outside agent that the command is."""
        return agent_of(self.run.call.tool)

    @property
    def owners(self) -> list[str]:
        """Those of `hosts` that the Hand's owner has written."""
        return self.hosts if self.agent else []

    def how_to_ask(self, blocked: list[str]) -> str:
        names = [host.removesuffix(":443") for host in blocked]
        listed = ", ".join(f'"{name}"' for name in names)
        if self.agent:
            remedy = f"Its owner can add {listed} to `hosts` in [agents.{self.agent}]"
        elif self.run.call.origin == "direct":
            remedy = f"To ask for it, add --host {' --host '.join(names)}"
        else:
            remedy = f"To ask for it, call the tool run with hosts=[{listed}]"
        return f"Blocked the connection to {', '.join(names)}. {remedy}."

    def notes(self) -> list[str]:
        """What its caller should know, once the command has ended. An agent's was told already."""
        if self.agent:
            return []
        unasked = [host for host, why in self.blocked.items() if not why]
        refused = [why for why in self.blocked.values() if why]
        return [*refused, self.how_to_ask(unasked)] if unasked else refused

    def hand_over(self) -> HandedAccess:
        return HandedAccess(self.run.call.id, self.hosts, self.token, [*self.reached], self.blocked)


@define
class Gate:
    """Judges each connection under the policy in force, and enters its host in the audit trail."""

    _device: str
    _evaluator: CurrentEvaluator
    _read_policy: Callable[[], Awaitable[object]]
    _journal: Journal
    revision: int = 0  # How often the policy has changed.
    _changes: Changes = Factory(Changes)

    def reconsider(self) -> None:
        """Call it when the policy has changed."""
        self.revision += 1
        self._changes.announce()

    async def wait_past(self, revision: int) -> None:
        """Return once the policy is newer than `revision`."""
        while self.revision == revision:
            with trio.move_on_after(_LOOK_SECONDS):
                await self._changes.next()
            with suppress(MeshError):
                await self._read_policy()

    async def require_sandbox(self, caller: str, origin: Origin) -> None:
        """Find the sandbox's programs, where no command can have put them. Raises `no_sandbox`."""
        policy = (await self._evaluator(caller, origin)).policy
        if problem := await sandbox_problem(lambda: policy.writable):
            raise MeshError(Code.NO_SANDBOX, f"{self._device} cannot enter its sandbox. {problem}")

    async def is_the_hands(self, access: Access, site: Site) -> bool:
        """Whether a port of localhost is the Hand's own. Only its owner can say so."""
        evaluator = await self._evaluator(access.run.caller, access.run.call.origin)
        return hosts.is_named_in_full(site, evaluator.host_rules, access.owners)

    async def admit(self, access: Access, site: Site) -> list[str]:
        """The site's addresses, which may be none. Raises `denied`.

        A name that is not allowed is never looked up, since a lookup carries data out.
        """
        evaluator = await self._evaluator(access.run.caller, access.run.call.origin)
        rules = evaluator.host_rules
        if rule := next((r for r in rules if r.effect == "deny" and r.reaches(site)), None):
            raise self._block(access, site, f"a rule says `{rule}`.")
        command = hosts.allowing_command(evaluator.name, site, "--tool", "run")
        remedy = f"To allow it, run on {self._device}: {command}"
        if not hosts.is_named(rules, access.hosts, site):
            asks = any(rule.effect == "ask" and rule.reaches(site) for rule in rules)
            raise self._block(access, site, "", "A rule asks for it." if asks else remedy)
        if not (evaluator.may_ask_for_hosts or hosts.is_named(rules, (), site)):
            raise self._block(access, site, f"its caller now has `{evaluator.peer.access}` access.")

        def look_up() -> tuple[list[str], str]:
            addresses = resolve(site.host)
            return addresses, hosts.objection(site, addresses, rules, remedy, access.owners)

        addresses, objection = await read_in_thread(look_up)
        if objection:
            raise self._block(access, site, objection)
        if str(site) not in access.reached:
            if len(access.reached) >= _MOST_REACHED:
                raise self._block(access, site, f"a command may reach {_MOST_REACHED} hosts.")
            rule = next((r for r in rules if r.effect == "allow" and r.reaches(site)), None)
            by = f"rule `{rule}`" if rule else access.run.approval.decided_by
            self.audit(access.run, str(site), by, None)
            access.reached.add(str(site))
        return addresses

    def _block(self, access: Access, site: Site, why: str, remedy: str = "") -> MeshError:
        """With no `why` it was not asked for: the caller is told how to, and a person `remedy`."""
        for_person = f"{self._device} blocked a command's connection to {site}"
        for_person += f": {why}" if why else f". {remedy}"
        why = why and f"Blocked the connection to {site}: {why}"
        error = MeshError(Code.DENIED, why or access.how_to_ask([str(site)]))
        if str(site) not in access.blocked and len(access.blocked) < _MOST_BLOCKED:
            access.blocked[str(site)] = why
            access.run.outcome.blocked.append(for_person)
            if access.agent:  # It runs on between its tasks.
                access.run.output.append(STDERR, f"\nmeshd: {error.message}\n".encode())
            with suppress(MeshError):
                self.audit(access.run, str(site), None, error)
        return error

    def audit(self, run: Run, host: str, by: str | None, error: MeshError | None) -> None:
        """Enter in the trail that `by` has let the run connect to `host`, or why it may not."""
        args = {"host": host, "run": run.call.id}
        call = Call(os.urandom(8).hex(), _AUDITED_AS, args, run.call.origin, run.call.scope)
        entry = self._journal.unrecorded(run.caller, call)
        if error:
            entry.outcome.error = Problem.of(error)
        else:
            entry.approval.credit(by)
            self._journal.record(entry, State.RUNNING)
        self._journal.conclude(entry, State.REJECTED if error else State.SUCCEEDED, None, None)
