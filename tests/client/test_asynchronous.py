import anyio
import pytest

import meshd
from meshd import MeshError, Output


@pytest.fixture(params=["trio", "asyncio"])
def with_mesh(request, laptop, study):
    """Runs the function that it decorates on each event loop."""

    async def main(scenario):
        with anyio.fail_after(90):
            async with meshd.connect_async(laptop.state) as mesh:
                await scenario(mesh)

    return lambda scenario: anyio.run(main, scenario, backend=request.param)


async def begun(mesh):
    run = mesh.start("study", "run", {"command": "echo; exec sleep 600"})
    async for event in run:
        if isinstance(event, Output):
            return run


def test_tasks_share_one_connection_and_each_gets_its_own_output(with_mesh):
    @with_mesh
    async def _(mesh):
        exact = []

        async def echo(data):
            exact.append((await mesh.run("study", ["cat"], input=data)).stdout == data)

        async with anyio.create_task_group() as tasks:
            for number in range(0, 128, 4):
                tasks.start_soon(echo, bytes([number]) * number**3)
        assert exact == [True] * 32


def test_cancelling_a_task_cancels_its_run_and_the_others_go_on(with_mesh):
    @with_mesh
    async def _(mesh):
        async def unfinished():
            jobs = (await mesh.request("call.list"))["jobs"]
            return [job["id"] for job in jobs if job["status"]["state"] == "running"]

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(mesh.run, "study", ["sleep", "600"])
            while not (ids := await unfinished()):
                await anyio.sleep(0.02)
            other = mesh.start("study", "run", {"argv": ["cat"]}, feeds=True)
            tasks.cancel_scope.cancel()
        assert (await mesh.wait(ids[0])).state == "cancelled"
        await other.write(b"still here")
        other.close_stdin()
        assert (await other.wait()).stdout == b"still here"


def test_a_task_that_waits_takes_over_from_a_cancelled_reader(with_mesh):
    @with_mesh
    async def _(mesh):
        idle, cat = await begun(mesh), mesh.start("study", "run", {"argv": ["cat"]}, feeds=True)
        async with anyio.create_task_group() as waiter:
            async with anyio.create_task_group() as reader:
                reader.start_soon(idle.wait)
                await anyio.wait_all_tasks_blocked()
                waiter.start_soon(cat.wait)
                await anyio.wait_all_tasks_blocked()
                reader.cancel_scope.cancel()
            cat.close_stdin()
        assert cat.exchange.done().state == "succeeded"
        assert (await idle.cancel()).state in ("stopping", "cancelled")


def test_one_task_writes_more_than_the_socket_holds_while_another_reads(with_mesh):
    @with_mesh
    async def _(mesh):
        run = mesh.start("study", "run", {"argv": ["wc", "-c"]}, feeds=True)

        async def feed():
            await run.write(bytes(20 << 20))
            run.close_stdin()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(feed)
            assert int((await run.wait()).stdout) == 20 << 20


def test_a_large_call_is_sent_while_another_task_reads(with_mesh):
    @with_mesh
    async def _(mesh):
        idle = await begun(mesh)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(idle.wait)
            done = await mesh.call("study", "absent", text="x" * (10 << 20))
            assert done.error.code == "unknown_tool"
            await idle.cancel()


@pytest.mark.parametrize("size", [0, 10 << 20], ids=["reading", "sending"])
def test_closing_fails_the_tasks_that_wait(with_mesh, size):
    @with_mesh
    async def _(mesh):
        async def waits():
            with pytest.raises(MeshError, match="daemon"):
                await mesh.request("pair", {"grant": {}, "padding": bytes(size)})

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(waits)
            tasks.start_soon(waits)
            await anyio.sleep(0)
            mesh.close()


def test_a_copy_arrives_and_cancelling_its_task_cancels_its_run(with_mesh, study, tmp_path):
    (source := tmp_path / "source").write_text("content")
    (held := study.shared / tmp_path.name).mkdir()

    @with_mesh
    async def _(mesh):
        async def until_last_is(state):
            while (await mesh.request("call.list"))["jobs"][-1]["status"]["state"] != state:
                await anyio.sleep(0.02)

        assert (await mesh.copy(source, f"study:{held}"))["files"] == 1
        assert (held / "source").read_text() == "content"
        with pytest.raises(MeshError, match="PEER:PATH"):
            await mesh.copy(source, tmp_path / "other")
        study.add_rule(effect="ask", path=str(held))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(mesh.copy, source, f"study:{held}")
            await until_last_is("waiting")
            tasks.cancel_scope.cancel()
        await until_last_is("cancelled")
