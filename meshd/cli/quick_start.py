"""Importing this loads click, which is most of a short command's time, as quickly as it can."""

import gc
from importlib import import_module

from meshd.deferring import Deferred, standing_in


class _Inspect(Deferred):
    @staticmethod
    def cleandoc(text: str) -> str:
        """All that click needs of it until it shows help. An option's help is one plain line."""
        if text.isprintable():
            return text.lstrip()
        from inspect import cleandoc

        return cleandoc(text)


gc.set_threshold(50_000)  # Most commands end before a collection would find anything.
with standing_in(inspect=_Inspect("inspect")):
    import_module("click")
