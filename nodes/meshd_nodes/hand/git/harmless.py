"""Which settings and hooks a repository can have without running anything new."""

import filecmp
import os
from collections.abc import Collection, Iterator
from typing import Final

from meshd_nodes.hand.git import formats
from meshd_nodes.hand.git.repository import Repository, links_to, listing

# What git's everyday commands write. None names a program, or makes `git status` fetch.
PLAIN: Final = {
    *(f"core.{key}" for key in ("repositoryformatversion", "filemode", "bare", "worktree")),
    *(f"core.{key}" for key in ("logallrefupdates", "ignorecase", "precomposeunicode", "symlinks")),
    *("core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse", "core.autocrlf"),
    *("remote.*.url", "remote.*.fetch", "remote.*.tagopt", "branch.*.remote", "branch.*.merge"),
    *("branch.*.rebase", "branch.*.vscode-merge-base", "pull.rebase", "pull.ff"),
    *("submodule.*.url", "submodule.*.active", "submodule.active", "user.name", "user.email"),
    *("extensions.objectformat", "extensions.refstorage", "extensions.worktreeconfig"),
    *("extensions.relativeworktrees", "lfs.repositoryformatversion"),
}


def foreign_settings(repository: Repository, trusted: Collection[Repository]) -> Iterator[str]:
    """Its files that say more than is plain, and are not those of a `trusted` one."""
    files = {
        os.path.join(repository.common, "config"),
        os.path.join(repository.folder, "config.worktree"),
    }
    for path in sorted(files.difference(*(each.runs for each in trusted))):
        if os.path.islink(path) or not formats.settings(path).keys() <= PLAIN:
            yield path


def foreign_hooks(repository: Repository, trusted: Collection[Repository]) -> Iterator[str]:
    """Its hooks that no `trusted` one has, or the link that leads to them."""
    known = {folder for each in trusted for folder in each.hooks}
    for folder in sorted(repository.hooks - known):
        if links := links_to(folder):
            yield links[-1]
            continue
        for hook in listing(folder):
            others = (os.path.join(it, hook.name) for it in known)
            if not (hook.name.endswith(".sample") or any(_same(hook.path, it) for it in others)):
                yield hook.path


def _same(hook: str, other: str) -> bool:
    if os.path.islink(hook):
        hook = os.path.join(os.path.dirname(hook), os.readlink(hook))
        if links_to(hook):  # It may lead elsewhere for git than for us.
            return False
    elif os.path.isdir(hook):  # Such as what husky's hooks read.
        inside = ((each.path, os.path.join(other, each.name)) for each in listing(hook))
        return os.path.isdir(other) and all(_same(*pair) for pair in inside)
    filecmp.clear_cache()  # It goes by sizes and times, which a command can set.
    return all(map(os.path.isfile, (hook, other))) and filecmp.cmp(hook, other, shallow=False)
