"""Starting a sandbox in a large shared folder, beside starting one in an empty folder."""

import os
import threading
import time
from contextlib import closing

from benchmarks.timing import Row, Times, in_turns, milliseconds, timed
from tests.policies import set_policy

REPOSITORIES = 1000
FILES_IN_EACH = 150


def rows(rig):
    empty, large = rig.hand("empty", "work"), rig.hand("large", "work")
    for number in range(REPOSITORIES):
        _repository(large.shared / f"project{number}")
    for hand in (empty, large):
        deny = {"effect": "deny", "path": f"{hand.shared}/**/.env"}
        set_policy(hand, {rig.laptop: "work"}, deny, {"effect": "allow", "command": "true"})
    model = rig.enter_context(closing(rig.laptop.connect("model")))
    _hide(large, 10)
    os.sync()  # Or the journal's first sync waits for all these files.
    yield from _first(rig, large)
    for who, mesh in (("a person", rig.mesh), ("a model", model)):
        yield _beside_empty(f"`true` for {who}", mesh, goal=2)
    yield _beside_empty("for a model, in one of them", model, goal=2, cwd="project7")
    for count in (100, REPOSITORIES):
        _hide(large, count)
        yield _beside_empty(f"for a person, with {count:,} files to hide", rig.mesh, 2, rounds=3)


def _repository(top):
    for folder in (".git/objects", ".git/refs", ".git/hooks", *(f"src/{n}" for n in range(10))):
        (top / folder).mkdir(parents=True)
    (top / ".git/HEAD").write_text("ref: refs/heads/main\n")
    for number in range(FILES_IN_EACH):
        (top / f"src/{number % 10}/{number}.py").touch()


def _hide(hand, count):
    for number in range(count):
        (hand.shared / f"project{number}/.env").touch()


def _true(mesh, hand, cwd=None):
    def run():
        done = mesh.run(hand, ["true"], cwd=cwd)
        assert done.exit_code == 0, done

    return run


def _first(rig, large):
    first, statuses = Times(), Times()
    command = threading.Thread(target=lambda: first.append(timed(_true(rig.mesh, "large"))))
    with large.connect() as own:
        command.start()
        while command.is_alive():
            statuses.append(timed(lambda: own.request("status")))
            time.sleep(0.005)
    yield Row("the first `true`", first)
    worst = max(statuses)
    shown = f"{milliseconds(statuses.median)} (worst {milliseconds(worst)})"
    yield Row("`status` meanwhile", shown, goal="100 ms", met=worst <= 0.1)


def _beside_empty(work, mesh, goal, cwd=None, rounds=30):
    ours, theirs = in_turns(_true(mesh, "large", cwd), _true(mesh, "empty"), rounds=rounds)
    ratio = theirs.median / ours.median
    limit = f"at most {goal}x the time"
    return Row(work, ours, f"empty: {theirs}", ratio, limit, met=ratio >= 1 / goal)
