"""`completion`: the script for a shell's Tab key. The completers are in `cli/values`."""

import click
from click.shell_completion import get_completion_class

from meshd.cli.terminal import output


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@output.json_option
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands, peers and ids.

    \b
    echo 'eval "$(meshd completion bash)"' >> ~/.bashrc
    """
    completer = get_completion_class(shell)
    assert completer
    script = completer(context.find_root().command, {}, "meshd", "_MESHD_COMPLETE").source()
    output.show({"script": script}, script)
