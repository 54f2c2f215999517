"""Rereading the policy while an editor writes it."""

from types import SimpleNamespace

import trio

from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.sandbox.availability import sandbox_problem
from meshd_nodes.home import Home


async def test_half_a_policy_is_never_in_force(tmp_path, monkeypatch, autojump_clock, nursery):
    # The file's age is real, so the wait must outlast any pause of a loaded machine.
    monkeypatch.setattr("meshd_nodes.hand.policy.file._SETTLE", 3600)
    rule = '[[rules]]\neffect = "{}"\ntool = "run"\n'
    file = tmp_path / "policy.toml"
    file.write_text(rule.format("allow"))

    async def finish_writing():
        await trio.sleep(1)
        file.write_text(rule.format("allow") + rule.format("deny"))

    nursery.start_soon(finish_writing)
    policy = await PolicyFile(SimpleNamespace(home=Home(tmp_path)), sandbox_problem).current()
    assert [rule.effect for rule in policy.rules] == ["allow", "deny"]
