"""A form's draft does not outlast the conversation that it is about."""

from meshd_nodes.face.chat.storage import ChatStorage, OpenConversation
from meshd_nodes.face.forms.form import Draft, Which
from meshd_nodes.home import Home


def test_a_deleted_conversation_takes_only_its_own_forms(tmp_path):
    storage, draft = ChatStorage(Home(tmp_path)), Draft("id", {"text": "In blue"})
    forms = [Which("amend", key="abc"), Which("amend", key="other"), Which("mission")]
    for which in forms:
        storage.save_form_draft(which, draft)
    storage.discard_draft(OpenConversation("local", "abc"))
    assert [*map(storage.form_draft, forms)] == [None, draft, draft]
