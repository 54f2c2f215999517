"""The method `place.list`: where work can be done, for a Face to offer as choices."""

from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.hands.catalogue import Catalogue
from meshd_nodes.mind.workflows.reader import Reader
from meshd_protocol import methods
from meshd_protocol.text import well_formed
from meshd_protocol.workflows.projects import Browse, Names


class BrowsingApi:
    """Names the Mind's Hands, and the folders there that its model may list without asking."""

    def __init__(self, catalogue: Catalogue, reader: Reader) -> None:
        self._catalogue = catalogue
        self._reader = reader

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.serve(methods.PLACE_LIST, self.list)

    async def list(self, request: Browse, _: ServerChannel) -> Names:
        if not (place := request.place):
            return Names([hand.name for hand in self._catalogue.hands()])
        page = await self._reader.read(place.device, "list_dir", path=place.folder)
        names = (each["name"] for each in page["entries"] if each["kind"] == "folder")
        return Names([name for name in names if well_formed(name) == name])
