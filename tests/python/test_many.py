"""The three ways to keep many requests in flight."""

import asyncio
import itertools
import threading
import time

import numpy as np
import pytest

import infermux


def tags(results):
    return [int(-result[0][0, 0]) // 8 for result in results]


def test_map_keeps_order_and_takes_a_reused_array(unequal, tagged):
    def camera(frame):
        for tag in range(300):
            frame[...] = tagged(tag)
            yield frame

    results = list(unequal.map(camera(tagged(0))))
    assert tags(results) == list(range(300))
    assert {result.device for result in results} == {"GPU.0", "DLA.0"}


def test_map_reads_only_a_little_ahead_and_cancels_when_it_is_dropped(unequal, tagged):
    source = itertools.count()
    assert tags(itertools.islice(unequal.map(map(tagged, source)), 50)) == list(range(50))
    assert next(source) <= 50 + 17
    assert unequal.stats().in_flight == 0


def test_map_starts_more_before_it_waits(profile, negate, tagged):
    core = infermux.Core(simulate=profile({"GPU.0": 60_000}, extra="workers = 3"))
    model = core.compile_model(negate, "GPU", {"GPU": {"hang_ms": 0}})

    def items():
        yield from map(tagged, range(3))
        raise SystemExit(model.stats().in_flight)

    with pytest.raises(SystemExit, match="3"):
        next(model.map(items()))


def test_map_gives_finished_results_before_it_asks_a_live_source_for_more(profile, negate, tagged):
    model, seen = infermux.compile_model(negate, "GPU", simulate=profile({"GPU.0": 20}, extra="workers = 4")), []

    def camera():
        yield from map(tagged, range(2))
        while model.stats().in_flight:
            time.sleep(0.001)
        time.sleep(0.011)
        yield tagged(2)
        assert tags(seen[:2]) == [0, 1]

    for result in model.map(camera()):
        seen.append(result)  # noqa: PERF402 - the source looks at it meanwhile
    assert tags(seen) == [0, 1, 2]


def test_an_error_in_map_comes_in_its_turn(unequal, tagged):
    def failing():
        yield from map(tagged, range(5))
        raise infermux.LostError("the camera")

    for items, options in [(failing(), {"return_exceptions": True}), ([*map(tagged, range(5)), "bad", tagged(6)], {})]:
        seen = []
        with pytest.raises(infermux.Error):
            seen.extend(unequal.map(items, **options))
        assert tags(seen) == list(range(5))
    outcomes = list(unequal.map([tagged(1), "bad", {}] * 40, return_exceptions=True))
    assert [type(outcome) for outcome in outcomes] == [infermux.Result, *[infermux.BadRequestError] * 2] * 40


def test_tasks_far_past_the_limit_each_get_their_own_answer(unequal, tagged):
    async def main():
        return await asyncio.gather(*(unequal.infer_async(tagged(tag)) for tag in range(400)))

    for _new_loop in range(2):
        assert tags(asyncio.run(main())) == list(range(400))


def test_a_cancelled_task_cancels_its_request_and_its_place_in_the_line(negate, tagged):
    model = infermux.compile_model(negate, "RTEN", max_requests=2)
    model.pause("RTEN")

    async def main():
        tasks = [asyncio.create_task(model.infer_async(tagged(tag))) for tag in range(5)]
        await asyncio.sleep(0)
        assert model.stats().in_flight == 2
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert (model.stats().in_flight, model.stats().cancelled) == (0, 2)
        model.resume("RTEN")
        first, second = model.request(), model.request()
        first.set_input(0, tagged(9))
        pending = first.start()
        return await asyncio.gather(pending, pending), second, tasks

    assert tags(asyncio.run(main())[0]) == [9, 9]


@pytest.mark.parametrize("jobs", [0, 1, 40])
def test_a_queue_calls_back_once_for_each_request(unequal, tagged, jobs):
    queue, seen = infermux.AsyncInferQueue(unequal, jobs), []
    queue.set_callback(lambda result, tag: seen.append((tag, *tags([result]))))
    for tag in range(200):
        queue.start_async(tagged(tag), tag)
    queue.wait_all()
    assert sorted(seen) == [(tag, tag) for tag in range(200)]


def test_a_slow_callback_delays_no_other_and_may_start_requests(unequal, tagged):
    queue, last_one_came, seen = infermux.AsyncInferQueue(unequal, 2), threading.Event(), []

    def callback(result, tag):
        if tag == 0:
            assert last_one_came.wait(30)
        elif tag < 5:
            queue.start_async(-unequal(tagged(tag + 1))[0], tag + 1)
        seen.extend(tags([result]))
        if tag == 5:
            last_one_came.set()

    queue.set_callback(callback)
    queue.start_async(tagged(0), 0)
    queue.start_async(tagged(1), 1)
    queue.wait_all()
    assert sorted(seen) == list(range(6))


def test_no_exception_of_a_callback_is_swallowed(paused, tagged, caplog):
    queue = infermux.AsyncInferQueue(paused, 3)
    queue.set_callback(lambda _, tag: {}[tag])
    for tag in range(3):
        queue.start_async(tagged(tag), tag)
    assert not queue.is_ready()
    paused.resume("RTEN")
    with pytest.raises(KeyError) as raised:
        queue.wait_all()
    assert sorted([raised.value.args, *(record.exc_info[1].args for record in caplog.records)]) == [(0,), (1,), (2,)]
    queue.set_callback(lambda *_: queue.wait_all())
    queue.start_async(tagged(0))
    with pytest.raises(infermux.BadRequestError, match="a callback cannot call wait_all"):
        queue.wait_all()


def test_a_failed_request_of_a_queue_is_raised_or_handed_to_on_error(unequal):
    queue, failures = infermux.AsyncInferQueue(unequal, 1), []
    queue.start_async({})
    with pytest.raises(infermux.BadRequestError, match="was not set"):
        queue.start_async({})
    queue.set_callback(print, on_error=lambda error, tag: failures.append((type(error), tag)))
    queue.start_async({}, "mine")
    queue.wait_all()
    assert failures == [(infermux.BadRequestError, "mine")]


def test_nothing_is_lost_while_a_device_fails(profile, negate, tagged):
    core = infermux.Core(simulate=profile({"GPU.0": 0.1, "DLA.0": 0.1}, {"GPU.0": "lost"}))
    model = core.compile_model(negate, "MULTI:GPU,DLA", policy="priority", strict=True)
    results = list(model.map(map(tagged, range(100))))
    assert all(np.array_equal(result[0], -tagged(tag)) for tag, result in enumerate(results))
    assert results[0].attempts == 2 and model.stats().devices[0].last_error
