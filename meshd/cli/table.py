"""The table of commands: the groups of `meshd --help`, and the module that has each command.

The help and the completion of a command's name read only this, and so import no command.
"""

from typing import Final, NamedTuple


class CommandEntry(NamedTuple):
    name: str  # As it is typed. Its click command has the same name.
    module: str  # In `meshd.cli.commands`.
    summary: str


GROUPS: Final = {
    "Devices": (
        CommandEntry("pair", "pair", "Pair with another device."),
        CommandEntry("invite", "invite", "Print a token that pairs with nobody waiting."),
        CommandEntry("introduce", "introduce", "Pair a peer with your other devices."),
        CommandEntry("grant", "pair", "Change what a peer may do on this device."),
        CommandEntry("peers", "peers", "List paired and nearby devices."),
        CommandEntry("unpair", "pair", "Revoke a peer at once, and stop its runs here."),
        CommandEntry("tag", "pair", "Put a peer in a group."),
        CommandEntry("accept", "introduce", "Take introduced Hands into @all."),
        CommandEntry("rename", "introduce", "Call a peer by another name."),
        CommandEntry("replace", "introduce", "Give a lost or reinstalled peer's place to another."),
    ),
    "Programs and files": (
        CommandEntry("run", "run", "Run a program on other devices."),
        CommandEntry("rsh", "run", "Stand in for ssh, under rsync or git."),
        CommandEntry("ssh-config", "ssh_config", "Let ssh, scp and editors reach peers."),
        CommandEntry("cp", "cp", "Copy files to, from or between devices."),
        CommandEntry("forward", "forward", "Make a port of another device one of this."),
        CommandEntry("call", "call", "Call any tool."),
        CommandEntry("tools", "tools", "List a peer's tools, with their arguments."),
        CommandEntry("jobs", "jobs", "List the runs that this device asked for."),
        CommandEntry("logs", "jobs", "Print a run's output from its start."),
        CommandEntry("attach", "jobs", "Pick a run up where you left it."),
        CommandEntry("wait", "jobs", "Wait for a run, and print its output."),
        CommandEntry("cancel", "jobs", "Stop a run and every process that it started."),
    ),
    "Approvals and policy": (
        CommandEntry("approvals", "approvals", "Show the calls that wait for a person."),
        CommandEntry("approve", "approvals", "Let a waiting call run."),
        CommandEntry("deny", "approvals", "Refuse a call, or revoke an approval for a time."),
        CommandEntry("policy", "policy", "Show, test and change what peers may do here."),
        CommandEntry("audit", "audit", "Show what was asked of this device, and by whom."),
    ),
    "Working with a model": (
        CommandEntry("model", "model", "Choose the model."),
        CommandEntry("ask", "ask", "Ask in words, and have a model work on your devices."),
        CommandEntry("chat", "chat", "Talk to the model in this terminal."),
        CommandEntry("web", "web", "Serve the web page."),
        CommandEntry("history", "history", "List, print, rename and delete conversations."),
        CommandEntry("diff", "diff", "Show what a model's turn changed, on every device."),
        CommandEntry("undo", "diff", "Take back what a model's turn changed."),
        CommandEntry("stop", "ask", "Stop a conversation's turn and its runs."),
        CommandEntry("queue", "ask", "Show the input that waits in a conversation."),
        CommandEntry("compact", "ask", "Shorten what the model sees of a conversation."),
        CommandEntry("artifacts", "artifacts", "List and fetch the files that a model delivered."),
        CommandEntry("mcp", "mcp", "Serve the devices' tools to an MCP client."),
    ),
    "Long and timed work": (
        CommandEntry("mission", "mission", "Hand over a goal, with checks that prove it."),
        CommandEntry("candidates", "candidates", "Try a task several times, and apply one."),
        CommandEntry("project", "project", "Name a folder, with its instructions and skills."),
        CommandEntry("team", "team", "Have named agents work on one task."),
        CommandEntry("agent", "agent", "Hand work to a coding agent on a device."),
        CommandEntry("notes", "notes", "Type or dictate notes, with a running summary."),
        CommandEntry("schedule", "schedule", "Run a command or ask a question at set times."),
    ),
    "This device": (
        CommandEntry("up", "up", "Start the daemon."),
        CommandEntry("down", "up", "Stop the daemon."),
        CommandEntry("restart", "restart", "Start the installed version. Runs go on."),
        CommandEntry("status", "up", "Show the daemon."),
        CommandEntry("storage", "storage", "Show what takes room, and free it."),
        CommandEntry("doctor", "doctor", "Find what is wrong, and say how to mend it."),
        CommandEntry("notify", "notify", "Send notifications to your phone."),
        CommandEntry("web-search", "web_search", "Choose the service that searches the web."),
        CommandEntry("rekey", "rekey", "Give this device a new key."),
        CommandEntry("service", "service", "Start the daemon with the machine."),
        CommandEntry("uninstall", "uninstall", "Leave the mesh, and remove what meshd made."),
        CommandEntry("completion", "completion", "Print the script that makes Tab complete."),
    ),
}
COMMANDS: Final = {entry.name: entry for entries in GROUPS.values() for entry in entries}
