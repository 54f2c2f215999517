"""Which rules match the commands of a line, and whether its words can be trusted."""

from collections import defaultdict
from typing import Final

from meshd_nodes import shell
from meshd_nodes.hand.policy.rules import Rule
from meshd_protocol.tools import Run

# What a terminal, ssh and git send unasked. None of them makes a line run another program.
_HARMLESS: Final = {"TERM", "COLORTERM", "NO_COLOR", "GIT_PROTOCOL"}


def matches_in(line: shell.Line, rules: list[Rule]) -> list[list[Rule]]:
    """For each command of the line, the rules that match it, in their own order."""
    places = defaultdict(list)
    for place, rule in enumerate(rules):
        places[shell.program_of(rule.words[0])].append(place)

    def matching(words: shell.Words) -> list[Rule]:
        starts = shell.programs(words).items()
        tried = sorted((place, start) for name, start in starts for place in places.get(name, ()))
        return [rules[place] for place, start in tried if _matches(rules[place], words, start)]

    return [*map(matching, line.commands)]


def _matches(rule: Rule, words: shell.Words, start: int) -> bool:
    """An allow needs the exact first words. A deny or an ask also finds them between options."""
    if rule.effect == "allow":
        return words[: len(rule.words)] == rule.words
    return shell.has_arguments(words, start, rule.words[1:])


def doubt_about(run: Run, line: shell.Line, matches: list[list[Rule]], guards: list[Rule]) -> str:
    """Why the line may do more than its words say. Empty if they can be trusted."""
    if line.doubt or run.env.keys() - _HARMLESS:
        return line.doubt or "its environment"
    guarded = shell.WRAPPERS | {shell.program_of(rule.words[0]) for rule in guards}
    for words, matching in zip(line.commands, matches, strict=True):
        program = shell.program_of(words[0])
        # `allow sudo apt update` vouches for its wrapper. `allow sudo` does not.
        if shell.is_wrapper(words) and not any(len(rule.words) > 1 for rule in matching):
            return f"`{program}`"
        if guards and None in words and program in guarded:
            return "a wildcard"
    return ""
