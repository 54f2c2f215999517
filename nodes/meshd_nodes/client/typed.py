"""Typed calls: how the drivers see an entry of `meshd_protocol.methods`.

The table itself imports attrs and cattrs, which would double the start-up of a short command such
as `meshd run`. So the drivers know a method only by this shape.
"""

from typing import Any, Protocol, TypeVar

Request = TypeVar("Request", contravariant=True)
Reply = TypeVar("Reply", covariant=True)


class TypedMethod(Protocol[Request, Reply]):
    """A method whose request and reply are records."""

    @property
    def name(self) -> str: ...

    def dump_request(self, request: Request) -> Any: ...

    def load_reply(self, reply: Any) -> Reply: ...
