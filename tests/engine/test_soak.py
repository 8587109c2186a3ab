from tests.support.soak import soak


async def test_every_finished_job_is_exact_and_nothing_piles_up(monkeypatch, scratch):
    monkeypatch.setattr("amr.common.retry._FIRST", 0.005)
    endings, gauges = await soak(jobs=250, at_once=25, kill_every=0.3)
    assert endings["exact"] + endings["cancelled"] == 250
    assert min(endings["exact"], endings["cancelled"], endings["workers killed"]) > 0
    _, descriptors, tasks = zip(*gauges, strict=True)
    assert max(descriptors) - min(descriptors) < 50  # up to 20 kept connections, at both ends
    assert max(tasks) == min(tasks)
    assert not list(scratch.iterdir())
