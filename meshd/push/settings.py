"""Where notifications go. The address is a secret, so the file lies with the state."""

from typing import Final

from attrs import field, frozen

from meshd_nodes.settings.secret_file import SecretFile


@frozen
class PushSettings:
    """An Apprise address, and what its messages hold."""

    address: str = field(repr=False)
    details: bool = False  # Commands, titles, questions and output may be sent.
    page: str = ""  # The page that links lead to, if it is not this device's.
    tried: float = 0.0  # When the owner's last test went through. It ends a failure's notice.

    @property
    def service(self) -> str:
        """The address's scheme, which is all of it that may be shown."""
        return self.address.partition("://")[0].lower()


PUSH_FILE: Final = SecretFile("notify.json", PushSettings, "meshd notify set")
