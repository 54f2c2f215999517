"""`FolderWatcher` hears of changes in a tree, on every system."""

import sys

if sys.platform == "linux":
    from meshd_nodes.platforms.linux.watching import FolderWatcher
else:
    from meshd_nodes.platforms.recursive_watching import FolderWatcher

__all__ = ["FolderWatcher"]
