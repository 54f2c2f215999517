"""Many devices with one host name, at one address: they use one token, and meet a new laptop."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.timing import Row, Times, cpu_seconds, milliseconds, timed, within
from tests.devices import eventually, pair

DEVICES = 100


def rows(rig):
    laptop = rig.laptop
    with ThreadPoolExecutor(4) as pool:
        hands = [*pool.map(lambda _: rig.device("pi"), range(DEVICES))]
    token = laptop.json("invite", "--uses", DEVICES)["token"]

    def use_token(hand):
        hand.request("token.use", {"token": token, "grant": {"access": "admin"}})

    def enrol():
        with ThreadPoolExecutor(DEVICES) as pool:
            [*pool.map(use_token, hands)]
        wait_for_links(laptop, DEVICES)

    before = cpu_seconds(laptop.pid)
    wall = timed(enrol)
    spent = Times([cpu_seconds(laptop.pid) - before])
    yield within(f"{DEVICES} devices enrol from one token: the inviter's CPU time", spent, 10)
    yield Row("the same until all are linked, with all on this machine", milliseconds(wall))

    times = Times()
    for number in range(3):
        new = rig.device(f"new{number}", "--role", "mind,face")
        pair(new, laptop)
        times.append(timed(rig.meshd("introduce", new.name, "@all")))
        wait_for_links(new, DEVICES + 1)
        assert all(hand.view_of(new)["gave"]["access"] == "work" for hand in hands)
    yield within(f"introduce a device to {DEVICES} Hands", times, 2)


def wait_for_links(device, count):
    eventually(lambda: device.request("status")["online"] == count, 120)
