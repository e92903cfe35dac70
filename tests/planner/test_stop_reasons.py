"""What the last message says beyond its cause."""

import pytest

from tests.planner.builders import cause, launch, on, steps
from vlaunch._planner import Failure, Plan, Situation, decide


def last_step(line, causes, served=None):
    situation = Situation(Plan.start(launch(line)), on().facts)
    for each in causes:
        step = decide(situation.launched().failed(Failure(each, served)))
        situation = situation.launched().after(step)
    return step


def test_the_failure_that_began_it_is_named_after_another_one():
    step = last_step("m", [cause("eager-mode", id="first"), cause(id="second", category="model")])

    assert (step.action, step.cause.id) == ("stop", "second")
    assert step.reason == "no fallback can cure this; the first failure was: It failed [first]"


def test_it_is_not_named_twice():
    step = last_step("m", [cause("eager-mode", id="first")] * 2)

    assert (step.action, step.reason) == ("stop", "every fallback for this cause has been tried")


def test_advice_that_vllm_then_refuses_is_not_undone_by_another_launch():
    advises = cause("follow-advice", id="advises", advised="VLLM_USE_V2_MODEL_RUNNER=1")
    _, step = steps("m", [advises, cause("old-model-runner", id="refuses", runner="V2")])

    assert (step.action, step.cause) == ("stop", advises)
    assert "follow-advice led to another failure" in step.reason


def test_advice_is_not_blamed_for_a_failure_that_has_the_same_cure():
    advises = cause("follow-advice", id="advises", advised="--no-async-scheduling=")
    _, step = steps("m", [advises, cause("disable-async-scheduling", id="other")])

    assert (step.action, step.cause.id) == ("stop", "other")


@pytest.mark.parametrize(
    ("line", "says", "named"),
    [
        ("VLLM_LOGGING_LEVEL=verbose m", "Unknown level: 'VERBOSE'", "VLLM_LOGGING_LEVEL"),
        ("VLLM_RPC_BASE_PATH=/run/x m", 'No such file: "/run/x/socket"', "VLLM_RPC_BASE_PATH"),
        ("VLLM_WAIT_S=5m VLLM_B=5 m", "invalid literal for int() with base 10: '5m'", "VLLM_WAIT_S"),
        ("VLLM_SHARE=0,5 m", "could not convert string to float: '0,5'", "VLLM_SHARE"),
        ("m --quantization awq", "Cannot find the config file for awq", "--quantization"),
        ("m --worker-cls acme.gpu.Worker", "No module named 'acme'", "--worker-cls"),
        ("m --worker-cls acmes.Worker", "No module named 'acme'", None),
        ("m --quantization awq", "awq_marlin is broken", None),
        ("m --quantization awq", "--quantization awq is broken", None),
        ("VLLM_API_KEY=sesame m --api-key sesame --hf-token sesame", "Cannot open sesame", None),
        ("m --reasoning-parser novel", "The model type novel is unknown", None),
        ("m --kv-cache-dtype fp8", "No FP8 MoE backend supports this", None),
        ("m --dtype auto --max-num-seqs 16", "auto cannot hold 16", None),
        ("HOME=/home/a m --served-model-name chat", "chat: no /home/a/file", None),
        ("m --load-format mistral", "Bad [type=value_error, input_value={'load_format': 'mistral'}]", None),
    ],
)
def test_a_setting_is_named_when_the_message_quotes_only_its_value(line, says, named):
    (step,) = steps(line, [cause(says=says)])

    assert step.reason == "no fallback can cure this" + (f"; the message quotes the value of {named}" if named else "")
