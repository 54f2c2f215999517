"""Keeping a turn within its model's window: when to compact, and when to refuse."""

from collections.abc import Callable
from typing import Final

from meshd_nodes.mind.context.compaction import compact
from meshd_nodes.mind.context.projection import size_of
from meshd_nodes.mind.context.turn import TurnContext
from meshd_nodes.mind.models import ContextOverflow, Prompt
from meshd_protocol.conversation.events import Noted
from meshd_protocol.conversation.requests import Tokens
from meshd_protocol.errors import Code, MeshError

_SQUEEZE: Final = 4


class ContextWindow:
    """Compacts a conversation as one turn needs it, and raises if it cannot be made to fit.

    `fixed_size` gives the bytes that the system prompt and the tools take.
    """

    def __init__(self, turn: TurnContext, fixed_size: Callable[[], int]) -> None:
        self.window = turn.model.window  # Until the server names a smaller one.
        self._turn = turn
        self._fixed_size = fixed_size
        self._conversation = turn.conversation
        self._summary_failed = False
        self._overflows = 0  # In this step.

    async def fit(self) -> None:
        """Before each request: compact if the window is nearly full."""
        self._overflows = 0
        threshold = self._turn.settings.compact_at * self.window
        if self._used() >= threshold and not self._summary_failed:
            try:
                await self.compact(thorough=False)
            except MeshError as error:
                if error.code == Code.BUDGET:
                    raise
                self._summary_failed = True
                self._conversation.append(Noted(text=f"Could not compact. {error}"))
        # Some servers drop the start of a prompt that is too long, so it is never sent.
        if self._used() > self.window:
            await self._compact_hard()
            if self._used() > self.window:
                raise self._refusal("")

    async def fit_after(self, overflow: ContextOverflow) -> None:
        """After the server refused a request as too long. Raises unless another try may fit."""
        if 0 < overflow.window < self.window:
            self.window = overflow.window
        self._overflows += 1
        if self._overflows == 1 and await self._compact_hard():
            return
        # Digits can take a token each. But a question that is too long must not cost older words.
        context = self._turn.projection
        kept = size_of(*context.compacted.kept) if context.compacted else 0
        is_to_blame = self._overflows <= 2 and kept > sum(group.size for group in context.groups)
        if not (is_to_blame and await self._compact_hard(_SQUEEZE)):
            raise self._refusal(overflow.message)

    async def compact(self, *, thorough: bool, squeeze: int = 1) -> bool:
        """Summarise the older steps now. False if there is too little to gain."""
        context, told = self._turn.projection, False

        async def ask(prompt: Prompt) -> tuple[str, Tokens]:
            nonlocal told
            if not told:  # A slow model takes minutes over it, and streams nothing.
                self._conversation.append(Noted(text="Summarising earlier steps to make room."))
            told = True
            return await self._turn.ask_aside(prompt)

        context.catch_up()
        sizes = (self.window, self._fixed_size())
        if compacted := await compact(context, ask, *sizes, thorough=thorough, squeeze=squeeze):
            self._conversation.append(compacted)
            context.catch_up()
        return compacted is not None

    def _refusal(self, cause: str) -> MeshError:
        return MeshError(
            Code.CONTEXT_FULL,
            f"The conversation does not fit the {self.window:,} tokens of {self._turn.model.name}, "
            "and could not be made shorter. Nothing is lost. Try again, send less, or choose a "
            f"model with a larger window: meshd model set. {cause}".strip(),
        )

    def _used(self) -> int:
        return self._turn.projection.tokens(self._fixed_size())

    async def _compact_hard(self, squeeze: int = 1) -> bool:
        try:
            return await self.compact(thorough=True, squeeze=squeeze)
        except MeshError as error:
            raise error if error.code == Code.BUDGET else self._refusal(error.message) from None
