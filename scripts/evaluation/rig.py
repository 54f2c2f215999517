"""Real daemons for one setting, in a temporary folder."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from evaluation.folders import SETTINGS
from meshd_nodes.home import Home
from meshd_nodes.mind.models.keys import key_for, store_key
from meshd_nodes.mind.models.model_file import save
from tests.devices import Device, pair


class Rig(ExitStack):
    """The Mind is on `laptop`, and has `work` access to each Hand: commands are sandboxed."""

    def __init__(self, setting, model):
        super().__init__()
        self.model = model
        self._folders = SETTINGS[setting]
        self.devices = {}

    def start(self):
        top = self.enter_context(tempfile.TemporaryDirectory(prefix="meshd-"))
        for name in self._folders:
            device = self.devices[name] = Device(Path(top, name), name)
            device.shared = device.home / "Mesh"  # What a device shares by default.
            device.shared.mkdir()
            self.callback(device.close)
            device.up()
        laptop, *others = self.devices.values()
        laptop.grant(laptop, access="work")
        for hand in others:
            pair(laptop, hand, "work", share=["~/Mesh"])
        save(Home(laptop.state), self.model)
        if key := key_for(Home(), self.model.base_url):
            store_key(Home(laptop.state), self.model.base_url, key)
        self.laptop = laptop

    def reset(self):
        """Put every shared folder back as it was at first."""
        for name, files in self._folders.items():
            shared = self.devices[name].shared
            for each in shared.iterdir():
                shutil.rmtree(each) if each.is_dir() and not each.is_symlink() else each.unlink()
            for path, text in files.items():
                (shared / path).parent.mkdir(parents=True, exist_ok=True)
                (shared / path).write_text(text)

    def files(self):
        """The content of each file, by `DEVICE:PATH`."""
        return {
            f"{name}:{path.relative_to(device.shared)}": path.read_text(errors="replace")
            for name, device in self.devices.items()
            for path in device.shared.rglob("*")
            if path.is_file()
        }
