"""Markdown for a terminal."""

from hypothesis import example, given
from hypothesis import strategies as st
from rich.console import Console

from meshd_nodes.face.text.blocks import markdown

ESCAPES = ["\x1b", "%1b", "%C2%9B", "%E2%80%AE", "&#27;", "&#x202e;", "\u202e"]
FORMS = [
    *("{}", "`{}`", "```{0}\n{0}", "|{0}|\n|-|\n|<ab:{0}>|", "<http://a.test/{}>", "<a{}@a.test>"),
    *("[{0}](http://a.test/{0} '{0}')", "![{0}](a{0})", "![<ab:{0}>](a)", "[a]\n\n[a]: {}"),
]
texts = st.lists(st.builds(str.format, st.sampled_from(FORMS), st.sampled_from(ESCAPES)))


@given(texts.map("\n\n".join))
@example("<http://a.test/%1b]52;c;eA==%1b%5c>")
def test_no_spelling_of_a_control_character_reaches_the_terminal(text):
    shown = "".join(part.text for part in Console(width=80).render(markdown(text)))
    assert shown.replace("\n", "").isprintable()
