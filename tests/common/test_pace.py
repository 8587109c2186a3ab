"""The adaptive limiter, against model services on a simulated clock."""

import pytest

from tests.support.simulation import bucket, fixed_window, flaky, simulate, sliding_window


@pytest.fixture(autouse=True)
def _short_backoff():
    """These tests keep the real backoff."""


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("service", [fixed_window, sliding_window, lambda n: bucket(n, n // 2)])
def test_it_finds_a_hidden_limit(service, seed):
    seconds, refusals, lost = simulate(service(100), 3000, seed=seed)
    early = sum(at < 10 for at in refusals)
    assert not lost
    assert 3000 / seconds > 80
    assert early < 170
    assert len(refusals) - early < 60


@pytest.mark.parametrize(
    ("service", "calls", "seconds"),
    [(bucket(1, 2), 100, 110), (fixed_window(600, 60), 1800, 130), (bucket(10, 1000), 1600, 65)],
)
def test_slow_limits_and_quotas_for_a_minute_lose_nothing(service, calls, seconds):
    outcome = simulate(service, calls, lanes=20)
    assert not outcome.lost
    assert outcome.seconds < seconds


@pytest.mark.parametrize("share", [0.01, 0.1, 0.3])
def test_refusals_at_random_do_not_bring_it_to_a_halt(share):
    outcome = simulate(flaky(share), 10_000)
    assert not outcome.lost
    assert outcome.seconds < 30


def test_a_service_that_refuses_every_first_attempt():
    seen = set()
    outcome = simulate(lambda now, call: call in seen or seen.add(call), 1000)
    assert not outcome.lost
    assert outcome.seconds < 15


def test_calls_that_are_always_refused_fail_and_hold_up_no_others():
    outcome = simulate(lambda now, call: call % 500 != 100, 20_000)
    assert len(outcome.lost) == 40
    assert outcome.seconds < 30


@pytest.mark.parametrize("latency", [0.02, 0.5])
@pytest.mark.parametrize(("served", "seconds"), [(0, 40), (100, 120)])
def test_a_service_that_is_down_fails_every_call_in_the_end(served, seconds, latency):
    outcome = simulate(lambda now, call: call < served, 1000, latency=latency)
    assert len(outcome.lost) == 1000 - served
    assert outcome.seconds < seconds
