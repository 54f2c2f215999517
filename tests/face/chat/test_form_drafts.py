"""A form's draft outlasts a new opening, but not the conversation that it is about."""

from meshd_nodes.face.chat.storage import ChatStorage, OpenConversation
from meshd_nodes.face.forms.form import Draft, Which, refilled
from meshd_nodes.face.forms.tasks import CheckForm
from meshd_nodes.home import Home


def test_a_deleted_conversation_takes_only_its_own_forms(tmp_path):
    storage, draft = ChatStorage(Home(tmp_path)), Draft("id", {"text": "In blue"})
    forms = [Which("amend", key="abc"), Which("amend", key="other"), Which("mission")]
    forms += [Which("note", key="abc/one"), Which("note", key="other/one")]
    for which in forms:
        storage.save_form_draft(which, draft)
    storage.discard_draft(OpenConversation("local", "abc"))
    assert [*map(storage.form_draft, forms)] == [None, draft, draft, None, draft]
    assert storage.form_draft(Which("note", key="other/two")) is None


def test_a_form_that_is_opened_again_follows_its_source_only_where_nothing_was_typed():
    old, new = {"text": "Tiles"}, {"text": "Tiles, taps"}
    draft, problems = refilled(Draft("id", old | {"checks": "make"}, given=old), new)
    assert (draft, problems) == (Draft("id", new | {"checks": "make"}, given=new), {})
    edited = Draft("id", {"text": "Blue tiles"}, given=old)
    assert refilled(edited, old) == (edited, {})
    draft, problems = refilled(edited, new)
    assert (draft, [*problems]) == (edited, ["text"])


def test_a_draft_for_one_check_never_replaces_another():
    draft = Draft("id", {"check": "make", "instead": "make test"})
    assert CheckForm.continues(draft, CheckForm.of("make"))
    assert not CheckForm.continues(draft, CheckForm.of("lint"))
