import argparse
import json
import sys
import time
from collections import defaultdict
from fnmatch import fnmatchcase
from itertools import groupby

from attrs import evolve

from evaluation import bare, mind
from evaluation.judging import is_done
from evaluation.rig import Rig
from evaluation.tasks import ENTRIES
from meshd_nodes.home import Home
from meshd_nodes.mind.models import Models
from meshd_protocol.errors import MeshError
from meshd_protocol.text import printable

CONTESTANTS = {"mind": mind.attempt, "bare": bare.attempt}


def options():
    parser = argparse.ArgumentParser("scripts/eval", description="Try the model that is set.")
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="only these tasks, such as 'shop.*' or '*.edit.2'")
    add("--unseen", action="store_true", help="run the unseen third, and print only its totals")
    add("--only", choices=CONTESTANTS, help="run one contestant")
    add("--steps", type=int, default=8, help="the most replies for a task (default: 8)")
    add("--max-output", type=int, help="the most tokens in a reply (default: as set)")
    add("--transcripts", action="store_true", help="print what was said and done")
    add("--json", action="store_true", help="print the totals as JSON")
    given = parser.parse_args()
    if given.unseen and (given.transcripts or given.names != ["*"]):
        parser.error("the unseen tasks run together and without transcripts, to stay unseen")
    return given


def results(entries, model, given):
    """Each contestant's attempt at each task, as its name and a row of figures."""
    for setting, group in groupby(entries, key=lambda entry: entry.setting):
        tasks = list(group)
        with Rig(setting, model) as rig:
            rig.start()
            for name in [given.only] if given.only else CONTESTANTS:
                for entry in tasks:
                    yield name, figures(rig, name, entry, given)


def figures(rig, name, entry, given):
    rig.reset()
    began = time.monotonic()
    made = CONTESTANTS[name](rig, entry.task.text, given.steps)
    seconds = time.monotonic() - began
    if not made.prompts:  # A server that is down must not look like a weak model.
        sys.exit(printable(f"eval: the model gave no reply. {' '.join(made.transcript)}"))
    done = is_done(entry.task, entry.setting, made.answer, rig.files())
    if not entry.unseen:
        lines = [f"{'done  ' if done else 'FAILED'} {name} {entry.name}: {entry.task.text}"]
        lines += (f"    {line}" for text in made.transcript for line in text.splitlines())
        print(printable("\n".join(lines if given.transcripts else lines[:1])), file=sys.stderr)
    tokens = {"first": sum(made.prompts[:1]), "read": sum(made.prompts), "written": made.written}
    return {"done": done, "seconds": seconds, **tokens}


def totals(rows):
    sums = {key: round(sum(row[key] for row in rows)) for key in rows[0]}
    return {"tasks": len(rows), **sums, "first": max(row["first"] for row in rows)}


def main():
    given = options()
    model = Models(Home()).settings()
    model = evolve(model, max_output=given.max_output or model.max_output)
    entries = [
        entry
        for entry in ENTRIES
        if entry.unseen == given.unseen and any(fnmatchcase(entry.name, n) for n in given.names)
    ]
    if not entries:
        sys.exit("No task that may be seen has such a name. They are like shop.read.1.")
    rows = defaultdict(list)
    for name, row in results(entries, model, given):
        rows[name].append(row)
    summary = {name: totals(each) for name, each in rows.items()}
    if given.json:
        return print(json.dumps({"model": model.name, "unseen": given.unseen, **summary}))
    print(f"\n{model.name}, {'unseen' if given.unseen else 'tuning'} tasks\n")
    print("| | Done | Largest first request | Tokens read | Tokens written | Time |")
    print("|---|---|---|---|---|---|")
    row = "| {} | {done} of {tasks} | {first:,} | {read:,} | {written:,} | {seconds} s |"
    for name, total in summary.items():
        print(row.format(name, **total))


try:
    main()
except MeshError as error:
    sys.exit(f"eval: {error}")
