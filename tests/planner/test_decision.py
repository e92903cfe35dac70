from dataclasses import replace

import pytest

from tests.diagnosis.logs import analyze
from vlaunch._command import Command, Launch
from vlaunch._planner import Failure, History, Plan, Policy, Situation, decide, memory_of, replayed
from vlaunch._planner.decision import RECURRENCE_SECONDS, REFILL_SECONDS
from vlaunch._types.cause import Category, Cause, Finding, Mark, Outlook
from vlaunch._types.errors import Exit

PLAN = Plan.start(Launch(Command.parse(["m", "--speculative-config", "{}"])))
SERVED = Situation(PLAN).launched().served()
STARTING = Situation(PLAN).launched()
CRASH = Cause("crash", Category.CRASH, "", "", outlook=Outlook.MAY_PASS)
DRAFT = Cause("draft", Category.SPECULATIVE, "", "", fallbacks=("drop-speculative",))


def fails(situation, cause, served_seconds=1.0, **policy):
    return decide(replace(situation, policy=Policy(**policy)).failed(Failure(cause, served_seconds)))


def after(situation, *causes, served_seconds=1.0):
    for cause in causes:
        situation = situation.after(fails(situation, cause, served_seconds)).launched()
    return situation


def finds(situation, cause, severity="fatal", **policy):
    return decide(replace(situation, policy=Policy(**policy), findings=(Finding(cause, severity),)))


def test_restarts_wait_longer_and_longer_until_the_budget_runs_out():
    steps = [fails(after(SERVED, *[CRASH] * before), CRASH) for before in range(6)]
    assert [(step.restart, step.delay(1.0)) for step in steps[:5]] == [("crash", wait) for wait in (0, 1, 2, 4, 8)]
    assert steps[3].delay(0.0) == 2
    assert (steps[5].action, steps[5].status) == ("stop", Exit.TRY_LATER)


def test_the_wait_has_a_cap():
    worn = replace(SERVED, history=History(restarts=5000, has_served=True))
    assert fails(worn, CRASH, max_restarts=9999).delay(1.0) == 60


def test_sustained_service_refills_the_budget():
    step = fails(after(SERVED, *[CRASH] * 5), CRASH, REFILL_SECONDS)
    assert (step.action, step.delay(1.0)) == ("restart", 0)


def test_a_lost_device_is_not_relaunched():
    assert fails(SERVED, replace(CRASH, outlook=Outlook.DEVICE_LOST)).status is Exit.TRY_LATER


def test_a_server_that_has_served_is_first_relaunched_unchanged_whatever_its_last_words():
    assert fails(SERVED, DRAFT).plan.launch == PLAN.launch
    assert fails(after(SERVED, DRAFT), DRAFT, REFILL_SECONDS).plan.launch.command.args == ("m",)


def test_two_crashes_a_day_apart_give_nothing_up():
    assert fails(after(SERVED, DRAFT), DRAFT, RECURRENCE_SECONDS).plan.in_force == ()


@pytest.mark.parametrize(("cause", "status"), [(DRAFT, Exit.NEEDS_A_PERSON), (CRASH, Exit.TRY_LATER)])
def test_the_last_attempt_ends_by_the_outlook_of_its_cause(cause, status):
    assert fails(STARTING, cause, None, max_attempts=1).status is status


def test_a_start_that_dies_alike_three_times_is_left_to_a_later_try():
    assert fails(after(STARTING, CRASH, served_seconds=None), CRASH, None).restart == "start-failure"
    assert fails(after(STARTING, CRASH, CRASH, served_seconds=None), CRASH, None).status is Exit.TRY_LATER


def test_no_restarts_still_allows_fallbacks_at_the_first_start():
    step = fails(STARTING, DRAFT, None, max_restarts=0)
    assert (step.action, step.restart) == ("fallback", None)
    assert fails(STARTING, CRASH, None, max_restarts=0).status is Exit.TRY_LATER


def test_a_refusal_says_how_to_overrule_it_and_that_works():
    refusal = finds(Situation(PLAN), CRASH)
    assert refusal.action == "stop"
    assert "--preflight off" in refusal.reason
    assert finds(Situation(PLAN), CRASH, preflight=False).action == "launch"


def test_warnings_and_observing_change_nothing():
    for step in (finds(Situation(PLAN), DRAFT, "warning"), finds(Situation(PLAN), DRAFT, observe=True)):
        assert (step.action, step.plan) == ("launch", PLAN)


def test_observing_says_what_it_would_have_changed():
    step = fails(STARTING, DRAFT, None, observe=True)
    assert (step.action, step.plan) == ("stop", PLAN)
    assert step.reason.endswith("rules out --speculative-config {} → (unset)")


def test_a_remembered_launch_is_decided_again_under_todays_policy():
    memory = memory_of(after(STARTING, DRAFT, served_seconds=None), worked=True)
    resumed = replayed(Situation(PLAN, policy=Policy(max_attempts=1, max_restarts=0)), memory)
    assert (resumed.plan.launch.command.args, resumed.history.launches) == (("m",), 0)
    assert replayed(Situation(PLAN, policy=Policy(pins=("speculative-config",))), memory) is None


@pytest.mark.parametrize("by_preflight", [False, True])
def test_a_remembered_launch_that_failed_is_neither_made_nor_counted_again(by_preflight):
    broken = Cause("broken", Category.INSTALL, "", "")
    resumed = replayed(Situation(PLAN), memory_of(after(STARTING, DRAFT, served_seconds=None), worked=True))
    afresh = after(resumed.launched(), broken, served_seconds=None)
    assert afresh.plan.launch == PLAN.launch
    step = finds(afresh, DRAFT) if by_preflight else fails(afresh, DRAFT, None)
    assert (step.action, step.cause, step.status) == ("stop", broken, Exit.NEEDS_A_PERSON)


ODD = Cause("odd", Category.UNKNOWN, "", "")


def fails_fast(situation, cause, served_seconds=None, **policy):
    return decide(replace(situation, policy=Policy(**policy)).failed(Failure(cause, served_seconds, True)))


def test_an_unexplained_failure_under_fast_start_gets_one_plain_launch():
    step = fails_fast(STARTING, ODD, max_restarts=0)
    assert (step.action, step.changes, step.history.starts_plainly) == ("restart", (), True)
    plainly = STARTING.after(step).launched()
    assert replayed(Situation(PLAN), memory_of(plainly, worked=True)).history == History(starts_plainly=True)
    again = fails(plainly, ODD, None)
    assert (again.action, again.history.starts_plainly) == ("stop", False)
    assert fails(plainly, DRAFT, None).history.starts_plainly


def test_an_unknown_error_stays_unexplained_under_the_name_of_its_component():
    cause = analyze("RuntimeError: Plan index 13 is odd\n").cause()

    assert (cause.id, fails_fast(STARTING, cause).history.starts_plainly) == ("quantized-kernel-error", True)


def test_the_plain_launch_is_left_to_the_next_run_when_the_attempts_are_used_up():
    step = fails_fast(STARTING, ODD, max_attempts=1)
    assert (step.action, step.history.starts_plainly) == ("stop", True)


@pytest.mark.parametrize(
    ("cause", "served_seconds", "plainly"),
    [
        (DRAFT, None, False),
        (CRASH, None, True),
        (replace(CRASH, id="killed"), None, False),
        (CRASH.marked(Mark.LASTING), None, False),
        (CRASH, 1.0, False),
        (ODD, 1.0, True),
    ],
)
def test_fast_start_is_suspected_only_of_what_a_fork_can_do(cause, served_seconds, plainly):
    assert fails_fast(SERVED, cause, served_seconds).history.starts_plainly == plainly


def test_a_launch_that_an_earlier_release_reached_by_another_option_is_still_replayed():
    size = Cause("size", Category.ATTENTION_BACKEND, "", "", fallbacks=("other-block-size",))
    served = after(STARTING, size, size, size, DRAFT, served_seconds=None)
    memory = memory_of(served, worked=True)
    at_once = replace(memory, steps=memory.steps[2:])

    assert replayed(Situation(PLAN), at_once).plan.launch.command.args == ("m", "--block-size", "256")
    assert replayed(Situation(PLAN, policy=Policy(pins=("block-size",))), at_once) is None
