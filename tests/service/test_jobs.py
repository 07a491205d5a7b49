import time

import pandas as pd
import pytest

from heterocell import JobError, RequestError, WaitTimeoutError
from heterocell.schemas.simulation import SimulationRequest

from service_support import Service, caspase, until

ENDLESS = caspase(50_000_000)
FIT = {
    "kind": "mixture",
    "observe": {"value": "t_death"},
    "family": "lognormal",
    "components": 2,
    "seed": 1,
}
MARKERS = {"kind": "markers", "target": "died", "max_size": 2, "seed": 1}


def study(client):
    """Submitted at once: the later jobs wait for the first."""
    cells = client.submit(caspase(40_000))
    jobs = [cells, *(client.submit({**request, "dataset": cells}) for request in (MARKERS, FIT))]
    return jobs, [client.result(job) for job in jobs]


def figures(result):
    return result.model_dump(exclude={"dataset", "provenance"})


def test_the_same_seed_gives_the_same_study_with_one_worker_and_with_two(sdk, tmp_path):
    _, on_two = study(sdk)
    with Service(tmp_path, workers=1) as single:
        _, on_one = study(single.admin)
        assert list(map(figures, on_one)) == list(map(figures, on_two))
        for index in (0, 2):
            pd.testing.assert_frame_equal(
                single.admin.table(on_one[index].dataset),
                sdk.table(on_two[index].dataset),
                check_exact=True,
            )


@pytest.mark.study
def test_everything_survives_a_restart_and_is_in_sql(backend, tmp_path):
    with Service(tmp_path, workers=2, **backend()) as service:
        client = service.admin
        model, dataset = client.upload_model(b"A -> ; A; A = 1"), client.upload_dataset(b"x\n1")
        jobs, results = study(client)
        rows = client.table(results[2].dataset)
        interrupted = client.submit(caspase(2_000_000))
        until(lambda: client.job(interrupted).progress > 0)
        service.stop()
        service.start()
        assert (client.model(model.id), client.dataset(dataset.id)) == (model, dataset)
        assert [client.result(job) for job in jobs] == results
        pd.testing.assert_frame_equal(client.table(results[2].dataset), rows)
        assert client.result(interrupted).cells == 2_000_000
        stored = service.query("SELECT name, estimate FROM fitted_parameters")
        assert dict(stored) == {name: each.estimate for name, each in results[2].parameters.items()}
        scores = service.query("SELECT name, auc FROM marker_scores ORDER BY position")
        assert scores == [(score.name, score.auc) for score in results[1].scores]


def test_a_seed_is_drawn_and_the_result_records_how_to_repeat_it(sdk):
    job = sdk.submit(SimulationRequest(**caspase(50, seed=None), metadata={"sample": "S-17"}))
    result = sdk.result(job)
    assert result.seed == job.seed == result.provenance.request["seed"]
    assert result.provenance.request["method"] == "ode"
    assert len(result.provenance.inputs["caspase"]) == 64
    assert sdk.run(result.provenance.request).summary == result.summary
    assert sdk.run(caspase(50, seed=None)).summary != result.summary
    assert job.id in [each.id for each in sdk.jobs("succeeded", "simulation", {"sample": "S-17"})]
    assert result.dataset in [each.id for each in sdk.datasets(metadata={"sample": "S-17"})]


def test_a_long_poll_ends_with_the_job_and_progress_only_rises(sdk, http):
    job, seen = sdk.submit(caspase(1_000_000)), []
    while not seen or seen[-1] < 1:
        seen.append(http.get(f"/v1/jobs/{job.id}?wait=0.05").json()["progress"])
    assert seen == sorted(seen)
    assert any(0 < progress < 1 for progress in seen)
    job = sdk.submit(caspase(100_000))
    assert http.get(f"/v1/jobs/{job.id}?wait=3000").json()["status"] == "succeeded"


def test_cancel_ends_a_job_fails_its_chain_and_frees_the_workers(sdk, service):
    job = sdk.submit(ENDLESS)
    fit = sdk.submit({**FIT, "dataset": job})
    markers = sdk.submit({**MARKERS, "dataset": job})
    with pytest.raises(WaitTimeoutError):
        sdk.result(job, timeout=0.1)
    with pytest.raises(RequestError, match="has not succeeded"):
        sdk.table(job)
    until(lambda: sdk.job(job).progress > 0)
    assert sdk.cancel(job).status == sdk.cancel(job).status == "cancelled"
    for waiting in (fit, markers, sdk.submit({**FIT, "dataset": job})):
        with pytest.raises(JobError, match=job.id):
            sdk.result(waiting)
    assert sdk.run(caspase(10)).cells == 10
    time.sleep(1)
    assert not service.query("SELECT 1 FROM chunks WHERE job = :job", job=job.id)
    assert not service.query("SELECT 1 FROM pieces WHERE dataset = :id", id=sdk.dataset(job).id)


def test_a_fault_that_shows_only_in_the_data_fails_the_job_with_its_cause(sdk):
    cells = sdk.submit(caspase(500_000))
    fit = sdk.submit({**FIT, "dataset": cells, "where": "km8 < 0"})
    with pytest.raises(JobError, match="No row is left"):
        sdk.result(fit)
    assert sdk.job(fit).error.status == 422


def test_a_small_job_passes_another_projects_huge_one(sdk, service):
    with service.project() as other:
        huge = other.submit(ENDLESS)
        until(lambda: other.job(huge).progress > 0)
        assert sdk.run(caspase(30_000)).cells == 30_000
        assert other.job(huge).progress < 0.5
        other.delete(huge)
