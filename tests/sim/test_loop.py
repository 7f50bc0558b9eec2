import asyncio

import pytest

from gangline_sim.loop import START_MS, Stalled, VirtualClock, run, running_loop

YEAR_S = 365 * 86_400


def test_a_millisecond_is_still_exact_after_ten_years():
    async def main():
        await asyncio.sleep(10 * YEAR_S)
        for _ in range(1000):
            await asyncio.sleep(0.001)
        return VirtualClock().now_ms() - START_MS

    assert run(main()) == (10 * YEAR_S + 1) * 1000


def test_a_sleep_shorter_than_a_millisecond_lets_time_pass():
    async def main():
        await asyncio.sleep(0.0001)
        return running_loop().elapsed_ms

    assert run(main()) == 1


def test_idle_waits_for_what_can_run_now_and_not_for_timers():
    done = []

    async def work(delay_s):
        for _ in range(10):
            await asyncio.sleep(delay_s)
        done.append(delay_s)

    async def main():
        tasks = [asyncio.create_task(work(delay_s)) for delay_s in (0, 1)]
        await running_loop().idle()
        assert (done, running_loop().elapsed_ms) == ([0], 0)
        await asyncio.gather(*tasks)

    run(main())


def test_waiting_for_what_cannot_happen_is_an_error():
    with pytest.raises(Stalled):
        run(asyncio.Event().wait())


def test_an_error_in_a_callback_ends_the_run():
    async def main():
        running_loop().call_later(1, lambda: 1 / 0)
        await asyncio.sleep(YEAR_S)

    with pytest.raises(ZeroDivisionError):
        run(main())
