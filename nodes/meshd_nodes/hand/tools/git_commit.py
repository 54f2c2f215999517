"""The `git_commit` tool: a commit for callers whose commands find `.git` read-only."""

import os
import shlex
from typing import Any, Final

from attrs import evolve, frozen

from meshd_nodes.hand.git.repository import Repository, top_around
from meshd_nodes.hand.paths import shorten, within
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.hand.tools.commands.commands import Commands
from meshd_nodes.hand.tools.context import ToolContext
from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line

# As `git commit --only`, but for new files too. It works on a copy of the index, so a failure
# leaves the owner's as it was. A nested repository must never enter the index: the owner's
# `git status` would then run what its settings name.
_SCRIPT: Final = r"""
set -eu
message=$1 branch=$2
shift 2
fail() { echo "$1 Nothing was committed." >&2; exit 1; }
folder=$(git rev-parse --absolute-git-dir)
for sign in MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD rebase-merge rebase-apply; do
    if [ -e "$folder/$sign" ]; then fail "A merge, rebase or the like is unfinished."; fi
done
index=$folder/next-index-meshd-$MESHD_RUN
trap 'rm -f "$index" "$index.lock"' EXIT
trap 'exit 143' HUP INT TERM
if [ -e "$folder/index" ]; then cp -p "$folder/index" "$index"; fi
export GIT_INDEX_FILE="$index"
git reset -q -- :/ 2> /dev/null || git rev-parse -q --verify HEAD > /dev/null || rm -f "$index"
git add -A -- "$@"
changes=$(git diff --cached --raw --no-renames --no-relative --ignore-submodules=none)
if [ -z "$changes" ]; then fail "Those files have not changed."; fi
if printf '%s\n' "$changes" | grep -v '^:160000 ' | grep '^:[0-7]* 160000 ' >&2; then
    fail "That is a repository of its own. Leave it out of 'paths'."
fi
if [ -n "$branch" ] && [ "$(git symbolic-ref -q HEAD)" != "refs/heads/$branch" ]; then
    git checkout -q -b "$branch"
fi
git commit --cleanup=whitespace -m "$message"
unset GIT_INDEX_FILE
git reset -q -- "$@"
"""
_RUN_NOTHING: Final = {"core.hooksPath": os.devnull, "core.fsmonitor": "false"}
_NO_UPKEEP: Final = {"gc.auto": "0", "maintenance.auto": "false"}  # It would outlive the command.


@frozen(kw_only=True)
class _Commit(tools.Run):
    """A commit, as the command line `git commit` that the policy is asked about."""

    asked: tools.GitCommit


def tool(context: ToolContext) -> Tool:
    commands = context.commands
    declared = built_in("git_commit", lambda commit, run: _perform(commands, commit, run))

    def parse(args: dict[str, Any]) -> _Commit:
        asked: tools.GitCommit = declared.parse(args)
        argv = ["git", "commit", "-m", asked.message, "--", *asked.paths]
        how: dict[str, Any] = {"sandbox": True, "network": False, "within": asked.within}
        return _Commit(argv, cwd=asked.cwd, asked=asked, **how)

    async def check(run: Run) -> None:
        await commands.check(run)
        await read_in_thread(_repository, run)

    return evolve(
        declared,
        parse=parse,
        ready=commands.ready,
        find_program=commands.find_program,
        check=check,
        preview=_preview,
    )


async def _preview(run: Run, may_read: bool) -> str:
    asked: tools.GitCommit = run.arguments.asked
    onto = f" on the new branch {asked.branch}" if asked.branch else ""
    return f"{one_line(f'Commit {shlex.join(asked.paths)}{onto}')}\n{asked.message}"


def _repository(run: Run) -> Repository:
    if not (top := top_around(run.verdict.path)):
        raise MeshError(
            Code.NOT_FOUND,
            f"{shorten(run.verdict.path)} is in no git repository. Give one as 'cwd'.",
        )
    repository = Repository(os.path.join(top, ".git"))
    if not within(repository.folder, repository.common):
        raise MeshError(Code.INVALID, f"{shorten(top)} is not a worktree that git has made.")
    return repository


async def _perform(commands: Commands, commit: _Commit, run: Run) -> Any:
    repository, asked = await read_in_thread(_repository, run), commit.asked
    argv = ["/bin/sh", "-c", _SCRIPT, "git_commit", asked.message, asked.branch, *asked.paths]
    if run.verdict.git or not run.evaluator.guards_git:  # A person has agreed to its hooks.
        return await commands.perform(evolve(commit, argv=argv, env=_variables(_NO_UPKEEP)), run)
    # Nothing that the caller wrote may run here, whatever has changed since the policy was asked.
    env = _variables(_NO_UPKEEP | _RUN_NOTHING) | {
        "GIT_DIR": repository.folder,
        "GIT_WORK_TREE": os.path.dirname(repository.entry),
        "GIT_ALLOW_PROTOCOL": "none",
        "PATH": await read_in_thread(commands.trusted_path, run),
    }
    exempt = {repository.folder, repository.common}
    return await commands.perform(evolve(commit, argv=argv, env=env), run, exempt)


def _variables(settings: dict[str, str]) -> dict[str, str]:
    """The environment that gives git these settings, as `git -c` would."""
    return {"GIT_CONFIG_PARAMETERS": " ".join(f"'{key}={it}'" for key, it in settings.items())}
