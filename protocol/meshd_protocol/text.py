"""Showing other people's text without letting it drive a terminal."""

NEXT_TRY = "The next try is in"  # In the reason of a retry that only repeats its request later.


def printable(text: str, keep: str = "\n\t") -> str:
    """Spell out control, direction and other invisible characters, except those in `keep`."""
    if text.isprintable():
        return text
    rest = text
    for kept in keep:
        rest = rest.replace(kept, "")
    if rest.isprintable():
        return text
    return text.translate({ord(c): c if c.isprintable() else ascii(c)[1:-1] for c in set(rest)})


def one_line(text: str) -> str:
    """`printable`, with line ends and tabs spelt out too."""
    return printable(text, keep="")


def prose(text: str) -> str:
    """`printable`, but keeping the spaces and joiners that some languages and emoji need."""
    return printable(text.replace("\r\n", "\n"), keep="\n\t\u00a0\u2009\u202f\u3000\u200c\u200d")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON and file names can hold and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def size_text(size: float) -> str:
    """A number of bytes for people to read, such as `1.5 MiB`."""
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{round(size, 1):g} {unit}"
        size /= 1024
    return f"{round(size, 1):g} TiB"


def as_word(id: str) -> str:
    """Quote an id as the last argument of a command that a person will paste."""
    import shlex

    word = shlex.quote(id)
    return f"-- {word}" if id.startswith("-") else word
