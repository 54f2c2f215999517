"""Running a model's commands on a Hand of the fixture `world`, which is its own caller."""

import tomlkit

from meshd import Output
from tests.policies import answer, ask

COMMANDS = {"effect": "allow", "tool": "run"}


def set_rules(hand, *rules, access="admin"):
    policy = {"peers": {"local": {"access": access, "share": [str(hand.shared)]}}, "rules": rules}
    (hand.state / "draft").write_text(tomlkit.dumps(policy))
    (hand.state / "draft").replace(hand.policy)


def host_rule(effect, host):
    return {"effect": effect, "tool": "run", "host": host}


def shell(model, line):
    return model.run("local", line, shell=True)


def approved(hand, model, line, *hosts, **how):
    """Start a line that asks for these hosts, and approve it."""
    run = ask(model, hand, line, hosts=[*hosts])
    answer(hand, run.id, **how)
    return run


def first_line(run):
    return next(event.data for event in run if isinstance(event, Output)).decode().strip()


def connections(hand, run):
    """The audit trail's entries on the hosts of a run, oldest first."""
    entries = reversed(hand.request("audit", {"search": f"connect {run.id}"})["entries"])
    return [(it["args"]["host"], it["state"]) for it in entries if it["tool"] == "connect"]
