"""The context of a turn: its conversation, input, model and budget."""

from collections.abc import Callable
from typing import Final

from meshd_nodes.mesh.peers import Peer
from meshd_nodes.mind.context.projection import Context
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.models import ModelReply, Models, ModelSettings, Prompt, Usage
from meshd_nodes.mind.models.settings import NO_MODEL
from meshd_nodes.mind.settings import MindSettings
from meshd_protocol.conversation.events import Input
from meshd_protocol.conversation.requests import Tokens
from meshd_protocol.errors import Code, MeshError

CUT_OFF: Final = {
    "length": "The model's reply was cut off by max_output in model.toml, or by its server.",
    "refused": "The provider's filter refused to let the model reply.",
}


class TurnContext:
    """What tools and approvals may know of the turn that they serve.

    Every request to a model goes through it, and is charged to this turn and to those above it.
    The turn of a subtask has a `parent`. `root` is the turn that a person's input began.
    """

    def __init__(
        self,
        conversation: Conversation,
        projection: Context,
        input: Input,
        settings: MindSettings,
        models: Models,
        model: ModelSettings | None,
        parent: "TurnContext | None",
    ) -> None:
        self.conversation: Final = conversation
        self.projection: Final = projection
        self.input: Final = input
        self.settings: Final = settings  # As they were when the turn began.
        self.root: Final[TurnContext] = parent.root if parent else self
        self.depth: Final[int] = parent.depth + 1 if parent else 0
        self.spent = Tokens()  # With its subtasks'.
        self._models = models
        self._model = model
        self._parent = parent
        self.pinned: dict[str, str] = parent.pinned if parent else {}

    @property
    def model(self) -> ModelSettings:
        """The model that was set when the input was accepted. Raises if there was none."""
        if not self._model:
            raise MeshError(Code.NO_MODEL, NO_MODEL)
        return self._model

    def other_model(self, name: str) -> ModelSettings:
        """The model for a part of the work, such as a review. See `Models.beside`."""
        return self._models.beside(self.model, name)

    def uses(self, model: ModelSettings | None) -> bool:
        return model == self._model

    def pin(self, peer: Peer) -> Peer:
        """Tie the peer's name to its key for the whole turn. Raises if it was tied to another."""
        if self.pinned.setdefault(peer.name.casefold(), peer.id) != peer.id:
            raise MeshError(
                Code.UNKNOWN_PEER,
                f"{peer.name} was unpaired during this turn, and another device now has its name. "
                "Nothing was sent.",
            )
        return peer

    def check_budget(self) -> None:
        if self.root.spent.charged >= (tokens := self.root.input.tokens):
            raise budget_spent(f"{tokens:,} tokens", "tokens", "--tokens")

    async def ask(
        self,
        prompt: Prompt,
        on_text: Callable[[str], None],
        on_retry: Callable[[str], None],
        on_void: Callable[[Tokens], None],
    ) -> tuple[ModelReply, Tokens]:
        """The model's next reply in the conversation, and what it cost. See `Models.reply`."""
        model = self.model
        reply = await self._models.reply(
            model, prompt, on_text, on_retry, lambda used: on_void(self._charge(model, used))
        )
        return reply, self._charge(model, reply.usage)

    async def ask_aside(
        self, prompt: Prompt, model: ModelSettings | None = None
    ) -> tuple[str, Tokens]:
        """A request that is no part of the conversation, but draws on its budget."""
        self.check_budget()
        asked, void = model or self.model, list[Tokens]()
        reply = await self._models.reply(
            asked, prompt, on_void=lambda used: void.append(self._charge(asked, used))
        )
        usage = sum(void, self._charge(asked, reply.usage))
        if reply.stop == "refused":
            raise MeshError(Code.MODEL, CUT_OFF[reply.stop])
        return reply.message.text, usage

    def _charge(self, model: ModelSettings, used: Usage) -> Tokens:
        """Add a reply to what was spent. The owner's price comes before the server's figure."""
        cost = model.price.of(used) if model.price else used.cost
        priced = 0 if cost is None else used.total
        usage = Tokens(used.input, used.output, used.cached, cost or 0.0, priced)
        turn: TurnContext | None = self
        while turn:
            turn.spent += usage
            turn = turn._parent
        return usage


def budget_spent(budget: str, key: str, flag: str) -> MeshError:
    return MeshError(
        Code.BUDGET,
        f"The turn has used its budget of {budget}. Ask it to go on, or raise it with "
        f"`meshd ask {flag}`, or with `{key}` under [mind] in config.toml.",
    )
