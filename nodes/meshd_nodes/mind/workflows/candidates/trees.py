"""The git commands behind candidates. Nothing here runs one.

A candidate's tree belongs to a throwaway clone that borrows the repository's objects. A linked
worktree would have to write in the user's `.git`, where it could change any branch or stash.
The lines are plain words, so that deny rules can check them.
"""

from shlex import quote
from typing import Final

from meshd_protocol.workflows.candidates import SCRATCH_PREFIX

END: Final = "meshd:end"
# The clone holds files as they are: the owner's hooks, filters and line ends have no part in it.
_PLAIN: Final = "-c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.autocrlf=false"
_AS_IT_IS: Final = "-filter -text -ident -working-tree-encoding"
_COMMIT: Final = "-c user.name=meshd -c user.email=meshd@localhost commit -q --no-gpg-sign"


def scratch_of(conversation: str, name: object) -> str:
    return f"{SCRATCH_PREFIX}{conversation}-{name}"


def tree_in(scratch: str) -> str:
    return f"{scratch}/tree"


def prepare(scratch: str) -> str:
    """Copy the folder as it is, with what is not committed. It prints the commit made of that."""
    git = f"git -C {tree_in(scratch)}"
    excluding = "-c core.excludesFile=.git/info/exclude"
    return all_of(
        *_clone(scratch),
        f"{git} remote remove origin",
        f"{git} read-tree HEAD",
        f"{_on_the_folder(scratch)} {excluding} add -A -- . ':!{SCRATCH_PREFIX}*'",
        f"{git} checkout-index -a -u",
        f"{git} {_COMMIT} --allow-empty -m 'The folder as the candidate found it'",
        f"{git} rev-parse HEAD",
    )


def capture(scratch: str, base: str) -> str:
    git = f"git -C {tree_in(scratch)} --git-dir=.git"  # If that is gone, git must not look above.
    form = "-z --raw --numstat --patch --binary --full-index --no-renames"
    return all_of(f"{git} add -A", f"{git} diff-index --cached {form} {quote(base)}", f"echo {END}")


def remove(*folders: str) -> str:
    return f"rm -rf {' '.join(folders)}"


def _clone(scratch: str) -> list[str]:
    return [
        f"mkdir -p {scratch}",
        f"echo '*' > {scratch}/.gitignore",
        f"git clone -q --shared --no-checkout --origin origin {_PLAIN} . {tree_in(scratch)}",
        f"mkdir -p {tree_in(scratch)}/.git/info",
        f"echo '* {_AS_IT_IS}' > {tree_in(scratch)}/.git/info/attributes",
    ]


def _on_the_folder(scratch: str) -> str:
    return f"git --git-dir={tree_in(scratch)}/.git --work-tree=."


def all_of(*commands: str) -> str:
    return " && ".join(commands)
