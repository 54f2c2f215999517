"""The form that corrects or removes one note."""

from meshd_nodes.face.forms.fields import Field, Typed, Values
from meshd_nodes.face.forms.form import Accepted, Draft, Form
from meshd_nodes.face.notes import read_notes
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.notes import Correct


class NoteForm(Form):
    """Its key is CONVERSATION/NOTE."""

    heading = "Edit a note"
    verb = "Save"

    async def begin(self, given: Values) -> Draft:
        conversation, _, id = self.key.partition("/")
        notebook = await read_notes(self.lookup.mesh, self.lookup.mind, conversation)
        if id not in notebook.notes:
            raise MeshError(Code.NOT_FOUND, "There is no such note.")
        return await super().begin({"text": notebook.notes[id].text})

    async def fields(self, values: Values) -> list[Field]:
        return [Field("text", "Note", "text", "To remove the note, save it empty.")]

    async def send(self, draft: Draft) -> Accepted:
        conversation, _, id = self.key.partition("/")
        text = Typed(draft.values, {}).text("text")
        await self.request(methods.NOTES_CORRECT, Correct(draft.id, conversation, id, text))
        return Accepted("Saved." if text else "The note is removed.", "list")
