import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from tests.reporting.story import (
    CACHE,
    CONFIGURED,
    CRASHED,
    DRIFT,
    FAILED,
    FREE,
    GIVING_UP,
    HEARTBEAT,
    LAUNCHED,
    READY,
    RECOVERY,
    SHORTER,
    START,
    status_after,
    tell,
    until,
)
from vlaunch._reporting.listener import ROUTES
from vlaunch._types import events
from vlaunch._types.cause import Finding, Phase
from vlaunch._types.errors import Exit
from vlaunch._types.status import State

EVENTS = [
    *(event for _, event in RECOVERY + GIVING_UP),
    events.HealthChanged(True),
    events.Compared(DRIFT),
    events.Notice("info", ""),
    events.Found(Finding(CACHE, "fatal")),
    events.Found(Finding(CACHE, "warning")),
    events.FellBack((FREE,), (SHORTER,), (FREE,), "memory"),
    events.Configured(None, None, "none", (), None, None, True, None),
    events.Ready(None, None),
    *(events.Reloading(stage) for stage in ("checking", "replacing", "rolling-back")),
    events.Reloaded("unchanged"),
    events.Reloaded("rolled-back", events.Finished(Exit.NEEDS_A_PERSON, CACHE)),
    events.Finished(Exit.TRY_LATER),
]


@pytest.mark.parametrize(
    ("seconds", "state"),
    [
        (0, "starting"),
        (59, "starting"),
        (123, "ready"),
        (300, "unhealthy"),
        (302, "recovering"),
        (305, "recovering"),
        (350, "ready"),
        (400, "stopping"),
        (405, "stopped"),
    ],
)
def test_the_probes_follow_the_state(seconds, state):
    status = status_after(until(RECOVERY, seconds))
    reply = ROUTES["/readyz"](status)
    assert (reply.status, reply.body.decode()) == (200 if state == "ready" else 503, f"{state}\n")
    assert ROUTES["/livez"](status).status == 200


def test_times_span_attempts_and_phases_cover_the_latest():
    status = status_after(until(RECOVERY, 200))
    assert status.phase_seconds == {Phase.IMPORTING: 15, Phase.LOADING: 40, Phase.WARMING_UP: 8}
    assert (status.time_to_ready, status.time_to_recover) == (123, None)
    assert status_after(RECOVERY).time_to_recover == 50


def test_an_observed_server_that_comes_back_is_ready_again():
    hung = [*START, (300, CRASHED)]
    assert status_after(hung).state is State.UNHEALTHY
    status = status_after([*hung, (320, events.HealthChanged(True))])
    assert (status.ready, status.pid, status.open_failure) == (True, 200, None)


@pytest.mark.parametrize("event", [events.HealthChanged(True), events.PhaseReached(Phase.SERVING), HEARTBEAT])
def test_nothing_but_ready_makes_a_launch_ready(event):
    assert not status_after([*until(RECOVERY, 305), (306, event), (307, events.HealthChanged(True))]).ready


@pytest.mark.parametrize("event", [READY, events.HealthChanged(True), FAILED, LAUNCHED])
def test_a_stop_is_never_undone(event):
    assert status_after([*until(RECOVERY, 400), (401, event)]).state is State.STOPPING


def test_log_text_cannot_move_a_serving_launch_back_to_a_phase():
    assert status_after([*START, (300, events.PhaseReached(Phase.LOADING))]).phase is Phase.SERVING


def test_only_a_fallback_with_a_cost_degrades():
    def with_fallbacks(*concessions):
        return status_after([(0, CONFIGURED), (1, events.FellBack(concessions, (), concessions, "memory"))])

    assert not with_fallbacks(FREE).degraded
    assert with_fallbacks(FREE, SHORTER).degraded


def test_the_status_document():
    document = json.loads(ROUTES["/status"](status_after(START)).body)
    assert document.pop("version")
    assert document.pop("command").endswith("--max-model-len 2048")
    assert document == {
        "format": 1,
        "state": "ready",
        "since": "2023-11-14T22:15:23.000Z",
        "started": "2023-11-14T22:13:20.000Z",
        "ready": True,
        "degraded": True,
        "reloading": False,
        "phase": "serving",
        "attempt": 2,
        "restarts": 0,
        "pid": 200,
        "url": "http://127.0.0.1:8000",
        "model": "org/model",
        "vllm_version": "0.32.0",
        "profile": "cpu-x86_64",
        "requested_length": 8192,
        "effective_length": 2048,
        "fallbacks": [
            {
                "id": "lower-context",
                "cause": "kv-cache-too-small",
                "changes": [{"name": "--max-model-len", "from": "8192", "to": "2048"}],
                "cost": "a shorter context",
            }
        ],
        "last_failure": {
            "cause": CACHE.as_json(),
            "time": "2023-11-14T22:14:19.000Z",
            "attempt": 1,
            "while_serving": False,
            "log": "/var/lib/vlaunch/logs/1.log",
        },
    }


def test_the_samples_cover_every_kind_of_event():
    assert {type(event) for event in EVENTS} == set(events.Event.__subclasses__())


@settings(max_examples=60)
@given(st.lists(st.sampled_from(EVENTS), max_size=25), st.booleans(), st.sampled_from(["console", "json"]))
def test_no_order_of_events_breaks_a_consumer(sequence, quiet, log_format):
    reporter, said = tell(enumerate(sequence), terminal=quiet, quiet=quiet, log_format=log_format)
    status = reporter.status
    assert "not affected" not in "".join(said)
    assert json.loads(ROUTES["/status"](status).body)["state"] == status.state.value
    samples = [
        (sample.name, *sample.labels.items())
        for family in text_string_to_metric_families(ROUTES["/metrics"](status).body.decode())
        for sample in family.samples
    ]
    assert len(samples) == len(set(samples))
