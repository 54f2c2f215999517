"""Whatever a model or a peer writes, the page gets only the elements that meshd chose."""

from html.parser import HTMLParser

from hypothesis import given, settings
from hypothesis import strategies as st

from meshd_nodes.face.web.markup import h
from meshd_nodes.face.web.prose import markdown
from meshd_protocol.text import one_line, printable

PIECES = [
    *("<script>", "<img src=x>", "<!--", "&#x202e;", "&lt;", '"', "'", "\x1b", "\u202e", "\ud800"),
    *("[a](", "![a](", ")", "<", ">", "[a]: ", "[a]", "`", "```", "*", "\\", "\n", "\n\n", " "),
    *("javascript:x", "JaVa\tScript:x", "data:image/png;x", "//a.test", "/enter", "http:/enter"),
    *("https://a.test/%E2%80%AE", "http://[", "mailto:a@a.test", "|a|\n|-:|\n", "#/chat"),
]
TAGS = "a blockquote br button code div em h1 h2 h3 h4 h5 h6 hr li ol p pre s span strong table"
TAGS += " tbody td th thead tr ul"
ATTRIBUTES = {"class", "data-copy", "href", "rel", "start", "tabindex", "target", "type"}
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=14).map("".join)


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@settings(max_examples=300)
@given(texts | st.builds("[a]({})".format, texts) | st.builds("![a]({})".format, texts))
def test_markdown_can_load_and_run_nothing(text):
    page = Parsed(markdown(text))
    for tag, attributes in page.elements:
        assert tag in TAGS.split() and attributes.keys() <= ATTRIBUTES
        assert (
            attributes.get("href", "http://").lower().startswith(("http://", "https://", "mailto:"))
        )
    assert not {"\x1b", "\u202e", "\ud800"} & set(page.text)


@given(texts)
def test_a_string_is_text_in_an_element_and_in_an_attribute(text):
    page = Parsed(h("p", [text], title=text))
    assert (page.elements, page.text) == ([("p", {"title": one_line(text)})], printable(text))


def test_ordinary_writing_keeps_its_joiners_and_spaces():
    text = "👩\u200d🔬 می\u200cشود 10\u00a0km 東京\u3000都"
    assert Parsed(markdown(text)).text.strip() == text


def test_a_link_shows_where_it_leads():
    shown = Parsed(markdown("[https://bank.test](https://bank.test@other.test/)")).text
    assert shown.strip() == "https://bank.test (other.test)"
