"""What a daemon loads, and what it gives back."""

import os
import platform
import sys

import psutil
import pytest

from tests.certificates import certified
from tests.devices import eventually
from tests.mind.rig import Mind
from tests.scripted_model import ScriptedModel


def extension_modules(device):
    mapped = (each.path for each in psutil.Process(device.pid).memory_maps())
    return {os.path.basename(path).partition(".")[0] for path in mapped}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_pairing_and_a_run_load_no_library_that_they_do_not_use(laptop, study):
    laptop.cli("run", "study", "--", "true", check=True)
    loaded = extension_modules(study)
    assert "_cmsgpack" in loaded
    assert not loaded & {"_re2", "_psutil_linux"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_answers_from_two_providers_load_neither_sdk(new_device):
    device = new_device("mind")
    with ScriptedModel() as model, Mind(device) as mind:
        model.otherwise = "Hello."
        for provider in ("openai", "anthropic"):
            model.install(device.state, provider)
            assert mind.ask().ended()["text"] == "Hello."
    assert not extension_modules(device) & {"jiter", "_pydantic_core"}  # Both SDKs import these.


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_mind_loads_what_a_model_behind_https_and_gzip_needs(new_device, tmp_path, provider):
    device = new_device("mind", up=False)
    device.env["SSL_CERT_FILE"] = str(tmp_path / "site.pem")
    with (
        ScriptedModel(tls=certified(tmp_path, "localhost")) as model,
        Mind(device.up(), model) as mind,
    ):
        model.install(device.state, provider)
        model.script("Sealed and packed.")
        ended = mind.ask().ended()
    assert (ended.get("error"), ended["text"]) == (None, "Sealed and packed.")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators need no asking")
def test_the_memory_of_large_calls_is_given_back(laptop, study):
    (study.shared / "book").write_text(text := "hello world\n" * 900_000)
    daemons = [psutil.Process(device.pid) for device in (laptop, study)]
    most = [daemon.memory_info().rss + len(text) for daemon in daemons]
    with laptop.connect() as mesh:
        for _ in range(3):
            assert mesh.call("study", "read_file", path="book")["content"] == text
        assert mesh.run("study", ["true"]).exit_code == 0
    eventually(lambda: all(d.memory_info().rss < m for d, m in zip(daemons, most, strict=True)))
