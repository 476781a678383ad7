import asyncio

from service.store.storage import StorageSettings
from service.worker.crew import Crew
from service.worker.messages import Setup


def test_processes_are_lent_by_lane_and_replaced_only_when_idle(tmp_path):
    async def check():
        crew = Crew(Setup(StorageSettings(str(tmp_path), "", None), 1, "error"), frozen_seconds=60)
        small, large = crew.children["small"], crew.children["large"]
        chores = [asyncio.create_task(crew.keep())]
        await crew.until_ready()
        async with crew.borrow("small") as first, crew.borrow("small") as second:
            assert (first, second) == (small, large)
            async with crew.borrow("large", seconds=0.01) as third:
                assert third is None

        async with crew.borrow("large") as first:
            waiting = asyncio.create_task(borrowed(crew, "large"))
            chores.append(asyncio.create_task(crew.replace_swollen(1, idle_seconds=0.01)))
            while small.ready.is_set():
                await asyncio.sleep(0.01)
            assert first is large
            assert large.ready.is_set()
            assert not waiting.done()
            crew.stop()
            assert await waiting is None
        for chore in chores:
            chore.cancel()
        await asyncio.wait(chores)

    asyncio.run(check())


async def borrowed(crew, lane):
    async with crew.borrow(lane) as child:
        return child
