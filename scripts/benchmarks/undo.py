"""What recording adds to a model's calls in a large folder, and how long an undo takes."""

import os
from contextlib import closing
from itertools import count

from benchmarks.timing import Row, Times, in_turns, milliseconds, timed, within
from tests.policies import set_policy

FILES = 50_000
FILES_IN_EACH = 50
UNDONE = 1000
TOOLS = ("run", "write_file")


def rows(rig):
    hand = rig.hand("large", "work")
    set_policy(hand, {rig.laptop: "work"}, *({"effect": "allow", "tool": each} for each in TOOLS))
    for number in range(FILES):
        folder = hand.shared / f"src/{number // UNDONE}/{number // FILES_IN_EACH}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_text(f"value = {number}\n" * 100)
    (hand.shared / ".gitignore").write_text("".join(f"*.x{number}\n" for number in range(100)))
    os.sync()  # Or the journal's first sync waits for all these files.
    # A model's call is recorded only if it has a scope, and is otherwise the same.
    recorded, plain = (
        rig.enter_context(closing(rig.laptop.connect("model", scope))) for scope in ("work", "")
    )
    numbers, file = count(), "src/7/140/7000.py"

    def calling(mesh, tool, args):
        def call():
            done = mesh.call("large", tool, args())
            assert done.state == "succeeded", done

        return call

    def command():
        return {"command": f"echo {next(numbers)} >> {file}"}

    calling(plain, "run", command)()
    yield Row(
        f"the first command, in {FILES:,} files", Times([timed(calling(recorded, "run", command))])
    )
    for work, tool, args, most in (
        ("a command", "run", command, 0.05),
        ("`write_file`", "write_file", lambda: {"path": file, "content": str(next(numbers))}, 0.05),
        ("`read_file`", "read_file", lambda: {"path": file}, 0),
    ):
        ours, theirs = in_turns(*(calling(m, tool, args) for m in (recorded, plain)), rounds=50)
        goal = f"at most {milliseconds(most)} more" if most else "no more, within 10%"
        met = ours.median <= (theirs.median + most if most else theirs.median * 1.1)
        yield Row(work, ours, f"not recorded: {theirs}", theirs.median / ours.median, goal, met)
    yield from _undoing(rig, hand)


def _undoing(rig, hand):
    changed = sorted(hand.shared.glob("src/3/*/*.py"))
    before = [path.read_bytes() for path in changed]
    with closing(rig.laptop.connect("model", "mcp-bench")) as model:
        assert model.run("large", "sed -i s/value/other/ src/3/*/*.py", shell=True).exit_code == 0

    def apply(redo):
        done = rig.mesh.call("large", "apply_changes", work="mcp-bench", redo=redo)
        return done["changed"]

    def check():
        assert [path.read_bytes() for path in changed] == before
        assert apply(True) == UNDONE

    undos = in_turns(lambda: apply(False), rig.meshd("undo", "mcp"), rounds=5, check=check)
    yield within(f"undoing {UNDONE:,} files, from Python", undos[0], 1)
    yield within("the same by `meshd undo`, which shows them first", undos[1], 1)
