"""`doctor`: printing what the checks of `meshd.doctor` find."""

import click

from meshd.cli.terminal import output
from meshd_nodes.home import Home
from meshd_protocol.text import one_line


@click.command()
@output.json_option
def doctor() -> int:
    """Find what is wrong, and say how to mend it. Exits with 1 if there is a problem."""
    from meshd.doctor import examine

    found, lines = examine(Home()), []
    for check, (level, message, mend) in found:
        lines.append(f"{level:<9}{check:<13}{one_line(message)}")
        if mend:
            lines.append(f"{'':<22}To mend: {one_line(mend)}")
    output.show([{"check": check, **it._asdict()} for check, it in found], "\n".join(lines))
    return int(any(finding.level == "problem" for _, finding in found))
