"""Images and files, from where they come to the model, the store and the Faces."""

import json
import sys
from pathlib import Path

import pytest
from PIL import Image

import meshd
from meshd_nodes.client.attachments import converted
from meshd_nodes.face.chat.items import Drawing
from meshd_nodes.face.view import ToolUse
from meshd_protocol.errors import MeshError
from tests.mind.rig import Mind, Watch
from tests.pictures import PLACE, header_only, opened, photo, plain, saved
from tests.scripted_model import Call, Say, Status

PDF = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length 28>> stream
BT /F 9 Tf (Total: 42) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
startxref
0
%%EOF
"""


def reading(path, **more):
    return Call("read_file", device="study", path=path, **more)


def test_read_file_shows_a_model_an_image_that_fits_no_message(mind, study, laptop, script):
    (study.shared / "Scan.BMP").write_bytes(plain("blue", (3000, 2000), "BMP"))
    script.script(Say(reading("Scan.BMP")), "Blue.")
    watch = mind.ask()
    assert watch.ended()["state"] == "done"
    (sent,), (stored,) = script.requests[1].images, watch.of("result")[0]["images"]
    assert opened(sent).getcolors() == [(1763 * 1175, (0, 0, 255))]
    assert "3000x2000" in script.requests[1].results[0]
    assert watch.request("image", id=stored["id"]) == {"type": "image/png", "data": sent}
    assert "[image: study:Scan.BMP, 1763x1175, " in laptop.cli("history", watch.id).stdout
    drawn = Drawing(80, dark=True).item(watch.items(ToolUse)[0])
    assert "[image: study:Scan.BMP" in drawn[-1].text
    with pytest.raises(MeshError, match="has no image"):
        watch.request("image", id="other")


def test_what_cannot_be_shown_is_told_in_words(mind, study, script):
    files = {"wide.png": header_only(9000, 9000), "cut.jpg": photo()[:700], "text.png": b"A link."}
    for name, data in {**files, "bare": plain(), "huge.png": plain()}.items():
        (study.shared / name).write_bytes(data)
    with open(study.shared / "huge.png", "ab") as file:
        file.truncate(2**33)
    calls = map(reading, [*files, "huge.png", "bare"])
    script.script(Say(*calls, reading("bare", image=True)), "Done.")
    assert mind.ask().ended()["state"] == "done"
    told = ["over 50 megapixels", "damaged", "A link.", "over 32 MiB", "image=true", "40x30"]
    for words, result in zip(told, script.requests[1].results, strict=True):
        assert words in result
    assert len(script.requests[1].images) == 1


@pytest.mark.parametrize("origin", ["direct", "model"])
def test_a_program_reads_an_image_as_bytes_or_not_at_all(laptop, study, origin):
    (study.shared / "dot.png").write_bytes(plain())
    with laptop.connect(origin) as mesh:
        assert mesh.call("study", "read_file", path="dot.png").error.code == "invalid"
        page = mesh.call("study", "read_file", path="dot.png", encoding="base64")
    assert page["content"].startswith("iVBOR")


def test_ask_attaches_files_to_another_devices_mind(laptop, study, script, tmp_path):
    study.grant(laptop, face="operator")
    files = {
        "me.jpg": photo(),
        "a.log": b"".join(b"line %d\n" % number for number in range(50_000)),
        "notes.txt": "Grüß dich\r\n".encode("utf-16"),
        "b.log": b"".join(b"row %d\n" % number for number in range(50_000)),
        "bill.pdf": PDF,
    }
    words = []
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
        words += ["--attach", str(tmp_path / name)]

    def go_on(request):
        before, _, after = request.said[-1].rpartition('read_output(id="five", offset=')
        go_on.start = before.rpartition("\n[")[0][-30:]
        return Say(Call("read_output", id="five", offset=int(after.partition(")")[0]) - 30))

    script.script(go_on, "A photo.")
    with Mind(study, script):
        ask = ("ask", "-n", "What?", "--mind", "study", "--id", "five")
        assert laptop.cli(*ask, *words).stdout == "A photo.\n"
        assert laptop.cli(*ask, *words).stdout == "A photo.\n"
        assert "used for other input" in laptop.cli(*ask, *words[:2]).stderr
    first, second = script.requests
    (sent,) = first.images
    assert (opened(sent).size, PLACE in sent) == ((300, 400), False)
    for text in ("me.jpg", "[File: notes.txt]\nGrüß dich", "[Page 1]\nTotal: 42", "row 49999"):
        assert text in first.said[-1]
    assert second.results[0].split("]\n", 2)[2].startswith(go_on.start)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "Cannot attach"),
        (b"PK\3\4\0\0", "not text, an image or a PDF"),
        ("Grüß".encode("cp1252"), "not UTF-8"),
        (PDF[:60], "damaged"),
        (saved(Image.new("L", (9, 9)), "PDF"), "no text"),
        (header_only(9000, 9000), "over 50 megapixels"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_attached_is_refused_before_all_else(mind, tmp_path, data, cause):
    if data:
        (tmp_path / "file").write_bytes(data)
    before = mind.request("list")
    with pytest.raises(MeshError, match=cause):
        mind.mesh.ask("What?", attach=tmp_path / "file")
    assert mind.request("list") == before


def test_the_mind_checks_what_a_face_sends(mind, script):
    def attach(*files):
        named = [{"name": "it", "data": data} for data in files]
        return mind.request("attach", send={"id": "raw", "text": "What?"}, files=named)

    for files, cause in [
        ([header_only(9000, 9000)], "over 50 megapixels"),
        ([b"\xff"], "neither an image nor UTF-8"),
        ([plain()] * 21, "at most 20 images"),
    ]:
        with pytest.raises(MeshError, match=cause):
            attach(*files)
    script.script("A photo.")
    Watch(mind, attach(photo())["conversation"]).ended()
    assert PLACE not in script.requests[0].images[0]


async def test_a_refused_image_does_not_break_the_conversation(mind, laptop, script, tmp_path):
    (tmp_path / "a.png").write_bytes(plain())
    script.script(Status(400, "not a multimodal model"), "I cannot see it.", "Hello.")
    async with meshd.connect_async(home=laptop.state) as mesh:
        ended = await mesh.ask("What?", attach=[tmp_path / "a.png"])
        assert (ended["state"], ended["text"]) == ("done", "I cannot see it.")
        assert (await mesh.ask("Hi.", conversation=ended["conversation"]))["text"] == "Hello."
    assert [len(request.images) for request in script.requests] == [1, 0, 0]


def test_images_fill_the_window_and_are_compacted(mind, laptop, script, tmp_path):
    (tmp_path / "shot.png").write_bytes(plain(size=(1920, 1080)))
    script.install(laptop.state, window=8192)
    script.otherwise = Say("A red screen.", usage=None)
    conversation = ""
    for _ in range(4):
        ended = mind.mesh.ask("And this?", attach=tmp_path / "shot.png", conversation=conversation)
        conversation = ended["conversation"]
        assert ended["state"] == "done"
    assert any("IMAGE, which will no longer" in each.said[0] for each in script.requests)
    assert 0 < len(script.requests[-1].images) < 4
    width, height = opened(script.requests[0].images[0]).size
    assert 2000 < width * height / 750 <= 8192 / 4


def test_an_image_of_an_own_tool_is_shown_and_outlasts_a_restart(new_device, script):
    device = new_device("camera", up=False)
    server = Path(__file__).parents[1] / "hand/tools/mcp/camera_server.py"
    with device.config.open("a") as config:
        command, args = json.dumps(sys.executable), json.dumps([str(server), photo().hex()])
        config.write(f"[tools.camera]\ncommand = {command}\nargs = {args}\n")
    device.up().add_rule(effect="allow", tool="camera.*")
    script.install(device.state, provider="anthropic")
    script.script(Say(Call("camera__shoot", device="camera")), "A photo.", "The same.")
    with device.connect() as mesh:
        conversation = mesh.ask("Take one.")["conversation"]
    device.cli("down", check=True)
    with device.up().connect() as mesh:
        assert mesh.ask("Again?", conversation=conversation)["text"] == "The same."
    _, shown, later = script.requests
    assert [opened(each).size for each in later.images] == [(300, 400)]
    assert later.images == shown.images
    assert shown.results[0].splitlines()[1:] == [
        "Click.",
        "[3 bytes of audio/wav, which is not shown.]",
        '{"shot": "…"}',
        "[Image 1: 300x400.]",
        "[Not shown: Image 2 is not valid base64.]",
    ]


def test_a_pdf_that_takes_too_long_is_refused(monkeypatch):
    monkeypatch.setattr("meshd_nodes.client.attachments._PDF_SECONDS", 0.5)
    slow = PDF.replace(b"Length 28", b"Length 20000028").replace(
        b"BT ", b"q Q " * 5_000_000 + b"BT "
    )
    with pytest.raises(MeshError, match=r"slow\.pdf takes over 0\.5 seconds"):
        converted("slow.pdf", slow)
