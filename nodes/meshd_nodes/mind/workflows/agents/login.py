"""Choosing how an agent logs in, from the ways that it offers and what its owner has set."""

from typing import Final

from pydantic import BaseModel, ValidationError

from meshd_protocol.text import one_line

AUTH_REQUIRED: Final = -32000  # ACP's error code.


class Setup(BaseModel):
    """The line that the Hand prints before the agent starts. That of 0.1.0 has only `cwd`."""

    cwd: str = ""
    auth: str = ""
    variables: list[str] = []  # The names in the agent's `env`.


class _Variable(BaseModel):
    name: str
    optional: bool = False


class _Method(BaseModel):
    id: str
    vars: list[_Variable] = []  # ACP's library drops these.


class Methods(BaseModel):
    """The ways to log in that an agent offers."""

    offered: list[_Method] = []

    @classmethod
    def read(cls, listed: object) -> "Methods":
        try:
            return cls.model_validate({"offered": listed})
        except ValidationError:
            return cls()

    def with_variables(self, names: list[str]) -> str:
        """The first that needs only these variables, or "". Any other may open a browser."""
        for method in self.offered:
            needed = {each.name for each in method.vars if not each.optional}
            if needed and needed <= {*names}:
                return method.id
        return ""

    @property
    def remedy(self) -> str:
        ids = one_line(", ".join(method.id for method in self.offered))
        choice = f" With `auth`, choose among its ways to log in: {ids:.300}." if ids else ""
        return (
            "In its table of config.toml on that device, give it a key with `env`, or lend it "
            f"the file of a saved login with `login`.{choice}"
        )
