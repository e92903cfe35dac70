import json
import re
import subprocess
import sys
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from tests.diagnosis.logs import analyze, engine_failure
from tests.reporting.serving import serving
from tests.reporting.story import (
    CACHE,
    COMMAND,
    DRIFT,
    FAILED,
    FREE,
    GIVING_UP,
    LAUNCHED,
    POD,
    READY,
    RECOVERY,
    SHORTER,
    START,
    eventually,
    status_after,
    tell,
    until,
)
from vlaunch._reporting.documents import status_document
from vlaunch._reporting.narration import duration
from vlaunch._types import events
from vlaunch._types.cause import Evidence, Finding
from vlaunch._types.errors import Exit

PAGE = (Path(__file__).parents[2] / "docs/metrics.md").read_text()


def text(story, **options):
    return "".join(tell(story, **options)[1])


def records(story):
    return [json.loads(line) for line in text(story, log_format="json").splitlines()]


def test_a_recovery_reads_one_line_a_step():
    assert text(START).splitlines() == [
        "vlaunch: vLLM 0.32.0 on cpu, profile cpu-x86_64",
        "vlaunch:   OMP_NUM_THREADS (unset) → 2",
        "vlaunch: metrics and probes on 127.0.0.1:9811",
        "vlaunch: attempt 1: started vLLM, pid 100",
        "vlaunch: attempt 1: loading weights (20 s)",
        f"vlaunch: attempt 1 failed after 58 s: {CACHE.summary} [kv-cache-too-small]",
        f"vlaunch:   evidence: {CACHE.evidence[0].text}",
        "vlaunch:   log:      /var/lib/vlaunch/logs/1.log",
        "vlaunch: falling back: lower-context",
        "vlaunch:   --max-model-len 8192 → 2048",
        "vlaunch: attempt 2: started vLLM, pid 200",
        "vlaunch: attempt 2: loading weights (15 s)",
        "vlaunch: attempt 2: warming up (55 s)",
        "vlaunch: ready after 2 min 3 s on http://127.0.0.1:8000",
        "vlaunch:   context:  2048 tokens, of 8192 requested",
        "vlaunch:   cost:     a shorter context [lower-context]",
        "vlaunch: the plain command that does the same:",
        COMMAND,
    ]


def test_the_report_is_last_and_tells_the_evidence_once():
    story = [*GIVING_UP[:-1], (100, events.Notice("warning", "the disk is full")), GIVING_UP[-1]]
    assert text(story).splitlines()[-9:] == [
        f"vlaunch: attempt 2 failed after 40 s: {CACHE.summary} [kv-cache-too-small]",
        "vlaunch: warning: the disk is full",
        "vlaunch: gave up after 2 attempts (exit 78: something must change first)",
        f"vlaunch:   cause:    {CACHE.summary} [kv-cache-too-small]",
        f"vlaunch:   evidence: {CACHE.evidence[0].text}",
        "vlaunch:   tried:    eager-mode",
        "vlaunch:   why stop: --max-model-len is pinned",
        f"vlaunch:   to do:    {CACHE.advice}",
        "vlaunch:   log:      /var/lib/vlaunch/logs/2.log",
    ]


def compared(story, drift=DRIFT):
    after_each_failure = (((at, event), (at, events.Compared(drift))) for at, event in story)
    return [step for pair in after_each_failure for step in pair[: 1 + isinstance(pair[0][1], events.Failed)]]


def test_what_has_changed_is_told_after_the_first_failure_and_in_the_report():
    told = "vlaunch:   worked:   when started on 2026-03-01 at 09:30\nvlaunch:   changed:  torch 2.9.0 → 2.10.0\n"
    before, _, report = text(compared(GIVING_UP)).partition("gave up")
    assert (before.count(told), report.count(told), before.count("evidence:")) == (1, 1, 1)
    assert text(compared([*GIVING_UP[:3], GIVING_UP[-1]])).count(told) == 1
    assert text(compared(GIVING_UP, None)) == text(GIVING_UP)
    logged = records(compared(GIVING_UP))
    changes = [{"name": "torch", "from": "2.9.0", "to": "2.10.0"}]
    assert [record["changes"] for record in logged if record["event"] == "changed"] == [changes]
    assert logged[-1]["changed"] == {"since": "2026-03-01T09:30:00+00:00", "changes": changes}


def test_evidence_that_repeats_is_not_told_again():
    said = text([*GIVING_UP[:-1], (101, events.Restarting("start-failure", 0))])
    assert (said.count("evidence:"), said.count("log:")) == (1, 2)


def test_long_evidence_is_cut_after_a_sentence():
    facts = "so " * 70 + "2048 fits."
    cause = replace(CACHE, evidence=(Evidence(f"{facts} Try {'this, ' * 40}or that."),))
    assert f"evidence: {facts} …\n" in text([(0, events.Finished(Exit.NEEDS_A_PERSON, cause))])


def test_vllms_reasons_are_kept_where_the_rest_is_cut():
    opening, reasons = "No valid backend for Config(head_size=576, ", "Reasons: {A: [head_size not supported]}."
    cause = replace(CACHE, evidence=(Evidence(f"{opening}{'use_it=False, ' * 30}b=1). {reasons}"),))
    said = text([(0, events.Finished(Exit.NEEDS_A_PERSON, cause))])
    assert (f"evidence: {opening}" in said, f" … {reasons}\n" in said, "b=1" in said) == (True, True, False)


def test_a_refusal_by_preflight_names_no_attempt_and_no_log():
    said = text([(0, events.Found(Finding(CACHE, "fatal"))), (0, events.Finished(Exit.NEEDS_A_PERSON, CACHE))])
    assert "gave up without launching" in said
    assert (said.count("evidence:"), said.count("log:")) == (1, 0)


def test_a_change_that_is_taken_back_reads_in_reverse():
    assert "--max-model-len 2048 → 8192" in text([(0, events.FellBack((FREE,), (SHORTER,), (FREE,), "failure"))])


def test_an_unchanged_launch_does_not_repeat_the_command():
    assert text([(0, LAUNCHED), (5, READY)]).endswith("vlaunch: ready after 5 s on http://127.0.0.1:8000\n")


def test_a_terminal_wraps_everything_but_the_command():
    lines = text(RECOVERY + GIVING_UP, terminal=True, env={"COLUMNS": "80", "NO_COLOR": "1"}).splitlines()
    assert {line for line in lines if len(line) > 80 or not line.startswith("vlaunch: ")} == {COMMAND}


@pytest.mark.parametrize(
    ("terminal", "env", "coloured"),
    [
        (True, {}, True),
        (True, {"NO_COLOR": ""}, True),
        (True, {"NO_COLOR": "1"}, False),
        (True, {"TERM": "dumb"}, False),
        (False, {}, False),
    ],
)
def test_colour(terminal, env, coloured):
    said = text(START, terminal=terminal, env=env)
    assert ("\x1b" in said) is coloured
    assert said.endswith(f"\n{COMMAND}\n")


@pytest.mark.parametrize("log_format", ["console", "json"])
def test_log_text_cannot_drive_the_terminal_or_start_a_line(log_format):
    hostile = "\x1b]0;title\x07\r\nforged\x9b\u202e\udcff"
    cause = replace(CACHE, summary=hostile, advice=hostile, evidence=(Evidence(hostile * 1000),))
    story = [(0, events.Failed(cause, False, hostile)), (1, events.Finished(Exit.TRY_LATER, cause, hostile))]
    for line in text(story, log_format=log_format).removesuffix("\n").split("\n"):
        assert line.isprintable()
        assert line.startswith(("vlaunch: ", '{"logger": "vlaunch"'))
        assert log_format == "json" or len(line) < 1200


def test_quiet_mode_keeps_a_progress_line_below_the_steps():
    reporter, said = tell(until(START, 21), terminal=True, env={"NO_COLOR": "1"}, quiet=True)
    assert said[-1].startswith("\r\x1b[Kvlaunch: attempt 1: loading weights … 2")
    reporter.emit(events.Notice("info", "a remark"), 21)
    assert said[-1].startswith("\r\x1b[Kvlaunch: a remark\nvlaunch: attempt 1: loading weights … ")
    reporter.emit(READY, 30)
    assert (said[-2], said[-1][-1]) == ("\r\x1b[K", "\n")
    assert "loading weights (" not in "".join(said)


def test_the_progress_clock_starts_again_after_a_crash():
    reporter, said = tell(START, terminal=True, quiet=True)
    with serving(reporter) as served:
        served.emit(FAILED, 300)
        eventually(lambda: "… 0 s" not in said[-1])
    assert re.search(r"not answering … \d+ s$", said[-1])


@pytest.mark.parametrize(("terminal", "env"), [(False, {}), (True, {"TERM": "dumb", "COLUMNS": "200"})])
def test_quiet_mode_is_plain_lines_where_nothing_can_be_redrawn(terminal, env):
    assert text(START, terminal=terminal, env=env, quiet=True) == text(START)


@pytest.mark.parametrize(
    ("log_format", "terminal", "env", "as_json"),
    [
        ("auto", False, {}, False),
        ("auto", True, POD, False),
        ("auto", False, POD, True),
        ("console", False, POD, False),
        ("json", True, {}, True),
    ],
)
def test_the_format(log_format, terminal, env, as_json):
    assert text(START, terminal=terminal, env=env, log_format=log_format, quiet=True).startswith("{") is as_json


def test_json_events_are_as_documented():
    documented = {
        name: set(re.findall(r"`(\w+)`", fields))
        for name, fields in re.findall(r"^\| `(\w+)` \|[^|]+\|(.*)\|$", PAGE.partition("## Log events")[2], re.M)
    }
    common = {"logger", "format", "timestamp", "level", "event", "attempt", "message"}
    extra = [(0, events.Notice("info", "a remark")), (0, events.Found(Finding(CACHE, "warning")))]
    extra += [(0, events.Compared(DRIFT)), (0, events.Reloading("checking")), (0, events.Reloaded("unchanged"))]
    assert {record["event"]: set(record) ^ common for record in records(extra + RECOVERY)} == documented


def test_status_fields_are_as_documented():
    cells = re.findall(r"^\| (`.*?) \|", PAGE.partition("## `/status`")[2].partition("## Log")[0], re.M)
    assert set(re.findall(r"\w+", " ".join(cells))) == set(status_document(status_after([])))


def test_the_last_json_event_holds_the_cause():
    last = records(GIVING_UP)[-1]
    assert (last["event"], last["level"], last["exit_status"]) == ("finished", "error", 78)
    assert (last["cause"], last["tried"][0]["id"]) == (CACHE.as_json(), "eager-mode")


def test_a_json_message_announces_nothing_that_it_leaves_out():
    assert not [record for record in records(RECOVERY) if record["message"].endswith(":")]


def test_timestamps_follow_a_clock_that_was_set(monkeypatch):
    reporter, said = tell([], log_format="json")
    monkeypatch.setattr(time, "time", lambda: 4_102_444_800 + 3600)
    reporter.emit(LAUNCHED)
    assert datetime.fromisoformat(json.loads(said[0])["timestamp"].removesuffix("Z")).year == 2100


@pytest.mark.parametrize(
    ("seconds", "words"), [(0, "0 s"), (2.54, "2.5 s"), (9.96, "10 s"), (59.6, "1 min 0 s"), (7380, "2 h 3 min")]
)
def test_durations(seconds, words):
    assert duration(seconds) == words


def test_the_libraries_for_json_and_metrics_are_loaded_only_for_those():
    program = "import sys; from tests.reporting.story import *; tell(RECOVERY); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "vlaunch._reporting.reporter" in result.stdout.split()
    assert not {"structlog", "prometheus_client"} & set(result.stdout.split())


HEADER = "pydantic_core.ValidationError: 1 validation error for SpeculativeConfig"


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (f"{HEADER}\n  Value error, no draft. [type=value_error, input_value=1]", ["Value error, no draft."]),
        (
            f"{HEADER}\nsize\n  Unexpected keyword argument [type=a, input_value=1]",
            ["Unexpected keyword argument", "size"],
        ),
        ("RuntimeError: f, a.cu:3,\nint8 is missing", ["RuntimeError: f, a.cu:3,", "int8 is missing"]),
        ("InductorError: AssertionError:\nSet TORCHDYNAMO_VERBOSE=1 for more", ["InductorError: AssertionError:"]),
    ],
)
def test_the_evidence_that_is_shown_says_what_went_wrong(message, shown):
    cause = analyze(engine_failure(message)).cause()

    said = text([(0, events.Finished(Exit.NEEDS_A_PERSON, cause))])

    assert [line.partition("evidence: ")[2] for line in said.splitlines() if "evidence: " in line] == shown


def test_a_cost_is_told_once():
    def step(fallback, flag, cost):
        return replace(SHORTER, fallback=fallback, changes=(replace(SHORTER.changes[0], name=flag),), cost=cost)

    steps = tuple(step("drop-rejected-setting", flag, "may be slower") for flag in ("--block-size", "--enable-dbo"))

    said = text([*until(START, 59), (60, events.FellBack(steps, (), steps, "failure")), (61, LAUNCHED), (70, READY)])

    assert re.findall(r"cost: +(.*)", said) == ["may be slower [drop-rejected-setting]"]
