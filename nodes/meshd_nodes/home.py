"""Where a device keeps its state.

Plain `os.path` here, because every command imports this and pathlib is slow to load.
"""

import os

from meshd_nodes.platforms import host


class Home:
    """The paths of one device: its `state` folder, its `settings` folder, and files in them."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        """Keep all in `folder`, or else in MESHD_HOME, or else in the system's usual folders."""
        self.chosen = folder or os.environ.get("MESHD_HOME")
        if self.chosen:
            self.state = self.settings = os.path.realpath(os.path.expanduser(self.chosen))
        else:
            import platformdirs

            self.state = os.path.realpath(platformdirs.user_state_dir("meshd", appauthor=False))
            self.settings = os.path.realpath(platformdirs.user_config_dir("meshd", appauthor=False))
        self.config = os.path.join(self.settings, "config.toml")
        self.policy = os.path.join(self.settings, "policy.toml")
        self.endpoint = self.path("endpoint")
        self.log = self.path("meshd.log")

    def path(self, *names: str) -> str:
        """A path in the state folder."""
        return os.path.join(self.state, *names)

    def private_folders(self, device: str) -> str:
        """The folder that holds the private home and /tmp of that device's direct commands."""
        return self.path("homes", f"{device[:16]}-direct")

    def create(self) -> None:
        """Make both folders if they are missing, and close them to other users."""
        for folder in (self.state, self.settings):
            os.makedirs(folder, mode=0o700, exist_ok=True)
            host.make_private(folder)


def private(path: str, flags: int) -> int:
    """An opener for files that only their owner may read."""
    return os.open(path, flags | host.BINARY, 0o600)


def replace_file(path: str, content: bytes) -> None:
    """Write a private file whole or not at all, even across a power cut."""
    from meshd_nodes.platforms.syncs import flush_drive

    path = os.path.realpath(path)  # A settings file may be a link into someone's dotfiles.
    draft = f"{path}.{os.getpid()}.new"
    with open(draft, "wb", opener=private) as file:
        try:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            flush_drive(file.fileno())
        except OSError:
            os.unlink(draft)
            raise
    os.replace(draft, path)
    if os.name == "posix":
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(folder)
            flush_drive(folder)
        finally:
            os.close(folder)
