"""`ssh-config`: letting OpenSSH's own clients reach peers."""

import os
import sys

import click

from meshd.cli.terminal import output
from meshd.launch import ask_daemon
from meshd.ssh import config
from meshd_nodes.home import Home
from meshd_protocol import methods
from meshd_protocol.wire.convert import structure


@click.command("ssh-config")
@click.option("--install", is_flag=True, help="Include it in ~/.ssh/config, with one line.")
@click.option("--uninstall", is_flag=True, help="Take that line out again.")
@output.json_option
def ssh_config(install: bool, uninstall: bool) -> None:
    """Print an ssh configuration under which `ssh study.mesh` works, with no sshd and no key.

    It serves scp, sftp, sshfs, rsync, git, Ansible and editors too, and every peer, also those
    that you pair later.
    """
    home, path = Home(), config.user_config()
    if install and uninstall:
        raise click.UsageError("Give --install or --uninstall, but not both.")
    if install:
        changed = config.install(home)
        said = f"Added one line to {path}." if changed else f"{path} has the line already."
        output.show({"path": path, "changed": changed}, f"{said} Try: ssh {_a_hand(home)}.mesh")
    elif uninstall:
        changed = config.uninstall(home)
        said = f"Took meshd's line out of {path}." if changed else f"{path} has no line of meshd's."
        output.show({"path": path, "changed": changed}, said)
    elif output.as_json:
        output.emit({"config": config.configuration(home)})
    else:
        sys.stdout.buffer.write(os.fsencode(config.configuration(home)))


def _a_hand(home: Home) -> str:
    """The name of a Hand that is online, or else `local`. This starts no daemon."""
    peers = structure(ask_daemon(home, methods.PEERS.name) or {"peers": []}, methods.PEERS.reply)
    hands = (each.name for each in peers.peers if each.online and "hand" in each.roles)
    return next(hands, "local")
