"""The Mind's wiring: what it serves, and what it opens."""

from meshd_protocol.errors import Code, MeshError
from meshd_protocol.methods import METHODS, Audience


def test_every_method_of_a_mind_has_a_handler(new_device):
    granted = (Audience.OBSERVER, Audience.OPERATOR)
    names = [name for name, method in METHODS.items() if method.audience in granted]
    unserved = []
    with new_device("mind").connect() as mesh:
        for name in names:
            try:
                mesh.request(name)
            except MeshError as error:
                if error.code in (Code.UNKNOWN_METHOD, Code.INTERNAL):
                    unserved.append(name)
    assert "mission.start" in names and not unserved


def test_no_database_is_made_until_it_is_needed(new_device):
    device = new_device("mind")
    files = [device.state / name for name in ("mind.db", "schedules.db", "artifacts.db")]
    with device.connect() as mesh:
        for name in ("status", "conversation.questions", "schedule.list", "artifact.list"):
            mesh.request(name)
        assert not any(file.exists() for file in files)
        mesh.request("conversation.list")
    assert [file.exists() for file in files] == [True, False, False]
