"""The images of conversations, in `mind.db`. An event names each by a `StoredImage`."""

import hashlib

from meshd_nodes.images import Picture
from meshd_nodes.mind.log.store import Store
from meshd_protocol.conversation.requests import ImageData, StoredImage
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.codec import canonical


def keep_images(
    store: Store, conversation: str, message: str, pictures: list[tuple[str, Picture]]
) -> list[StoredImage]:
    """Store the named pictures of an input or a result, ahead of its event. A repeat replaces."""
    kept = []
    for number, (name, picture) in enumerate(pictures):
        id = hashlib.sha256(canonical([message, number])).hexdigest()[:16]
        sql = "REPLACE INTO images VALUES (?, ?, ?, ?)"
        store.database.write(sql, conversation, id, picture.type, picture.data)
        kept.append(StoredImage(id, name, picture.width, picture.height, len(picture.data)))
    return kept


def read_image(store: Store, conversation: str, id: str) -> ImageData:
    sql = "SELECT type, data FROM images WHERE conversation = ? AND id = ?"
    if not (rows := store.database.read(sql, conversation, id)):
        raise MeshError(Code.NOT_FOUND, f"That conversation has no image '{id:.70}'.")
    return ImageData(*rows[0])
