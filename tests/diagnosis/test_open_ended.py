"""Failures whose reason the log leaves open: what is tried, and what is read when there is no whole traceback."""

import pytest

import vlaunch
from tests.diagnosis.logs import READY, WRAPPER, analyze, engine_failure, info, logged, traceback, uncaught
from tests.diagnosis.test_aim import FAULT, PROFILE, first_step
from tests.planner.builders import cause, launch, launches, on, steps
from vlaunch._planner import Failure, Plan, Policy, Situation, decide
from vlaunch._planner.replay import memory_of, replayed
from vlaunch._types.cause import Phase

ODD = "ZeroDivisionError: division by zero"
LOADING = "model_executor/model_loader/base_loader.py:load_model"
SEVEN = (
    "eager-mode disable-autotuning disable-prefix-caching disable-async-scheduling "
    "disable-flashinfer-sampler enable-expert-parallel disable-p2p"
)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("m -tp 2 -ep", "m -tp 2"),
        ("m --attention-backend FLASHINFER", "m"),
        ("m --attention-backend TRITON_ATTN", "stop"),
        ("VLLM_USE_V2_MODEL_RUNNER=1 m", "m"),
        ("m --block-size 1 --port 9", "m --port 9"),
        ("m -tp 2 --max-model-len 4096", "stop"),
    ],
)
def test_an_unexplained_failure_takes_back_what_the_launch_opted_into(line, expected):
    assert first_step(engine_failure(ODD, LOADING), line) == expected


@pytest.mark.parametrize(
    "log",
    [
        uncaught(ODD, "engine/arg_utils.py:create_engine_config"),
        info("Starting vLLM server on http://a") + uncaught(ODD),
        engine_failure("RuntimeError: Cannot find any model weights with `m`", LOADING),
    ],
)
def test_nothing_is_taken_back_outside_the_engine_or_for_a_cause_that_is_known(log):
    assert first_step(log, "m -tp 2 -ep --block-size 1") == "stop"


def test_a_step_is_taken_back_when_the_same_error_returns_under_another_signature():
    log, line = engine_failure(ODD), "m --speculative-config {} --block-size 1"
    causes = [analyze(log, *line.split()[1:]).cause(), analyze(log, "--block-size", "1").cause()]

    assert causes[0].id != causes[1].id
    assert launches(line, causes) == ["m --block-size 1", "m --speculative-config '{}'"]


def applied(count, policy=None):
    return [[item.fallback for item in step.applied] for step in steps("m -tp 2", [cause(SEVEN)] * count, policy)]


def test_the_last_attempt_takes_the_untried_rest_together():
    assert applied(5) == [*([name] for name in SEVEN.split()[:4]), ["disable-flashinfer-sampler", "disable-p2p"]]


@pytest.mark.parametrize(
    ("policy", "count"),
    [(Policy(max_attempts=2), 1), (Policy(max_attempts=9), 7), (Policy(pins=("NCCL_P2P_DISABLE",)), 5)],
)
def test_steps_stay_single_at_first_with_attempts_to_spare_and_under_a_pin(policy, count):
    assert applied(count, policy) == [[name] for name in SEVEN.split()[:count]]


NATIVE_STACK = """!!!!!!! Segfault encountered !!!!!!!
  File "<unknown>", line 0, in cuMemCreate
  File "misc/cudawrap.cc", line 9, in {}()
"""


@pytest.mark.parametrize(
    ("function", "served", "expected"),
    [
        ("ncclCuMemHostEnable", None, "NCCL_CUMEM_ENABLE=0 NCCL_CUMEM_HOST_ENABLE=0 m -tp 2"),
        ("ncclCuMemHostEnable", 60, "restart"),
        ("other", None, "restart"),
    ],
)
def test_a_first_start_that_crashes_in_a_known_component_is_not_repeated(function, served, expected):
    log = (READY if served else "") + NATIVE_STACK.format(function) + WRAPPER
    assert first_step(log, "m -tp 2", served) == expected


def test_a_fault_printed_behind_a_progress_bar_is_read():
    bar = "\rCapturing CUDA graphs (decode, FULL):  50%|█████     | 2/4 [00:01<00:01,  1.09it/s]"
    fault = "Memory access fault by GPU node-1 on address 0x7f00."
    found = analyze(f"{bar}{fault}\n{WRAPPER}").cause()

    assert (found.id, found.evidence[0].text, found.phase.value) == ("kernel-fault-at-start", fault, "capturing")


def test_frames_under_another_prefix_aim_an_exception_that_has_none():
    frames = logged(traceback("", "model_executor/layers/fused_moe/experts/triton_moe.py:apply"))
    assert first_step(f"{frames}triton.runtime.errors.OutOfResources: too many\n") == "m --moe-backend marlin"
    assert "--moe-backend" not in first_step(frames + "noise\n" * 20 + "triton.OutOfResources: too many\n")


def test_a_wrapper_on_the_next_line_does_not_hide_an_exception():
    log = logged(traceback("RuntimeError: an odd state", "symm_mem.py:__init__") + "WorkerProc failed to start.")
    assert analyze(log).cause().id == "all-reduce-error"


@pytest.mark.parametrize(
    ("log", "quoted"),
    [
        (traceback("AssertionError", "a.py:check"), ["return call(self)", "AssertionError", "in check"]),
        ("RuntimeError: gemm, a.cu:1,\nNo such type here.\nMore\n", ["gemm, a.cu:1,", "No such type here."]),
    ],
)
def test_an_exception_that_says_little_is_quoted_with_what_explains_it(log, quoted):
    evidence = [item.text for item in analyze(log).cause().evidence]
    assert len(evidence) == len(quoted)
    assert all(any(text.endswith(end) for text in evidence) for end in quoted)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("topk_softmax() takes 5 arguments but received 7\n", "moe-error"),
        ("The tensor parallel size must fit the GPUs.\nThis may be slow.\n", None),
        ("flash_attn cannot load, using SDPA\n", None),
        ("[Gloo] Rank 0 is connected. Expected number of peers is : 0\n", None),
        ("WARNING [a.py:1] No tuning file.\nfused_moe/a.json cannot be read\n", None),
        (info("Loading weights took 1 s") + "topk_softmax() takes 5 arguments but received 7\n", None),
    ],
)
def test_a_message_pasted_without_its_traceback_is_diagnosed_and_a_remark_is_not(log, expected):
    found = vlaunch.diagnose(log, ["m"]).cause
    assert (found and found.id) == expected


def test_a_saved_log_with_another_loggers_brackets_is_read():
    lines = traceback(FAULT, PROFILE).splitlines()
    log = "".join(f"[2026-03-02 10:00:00,123] [ERROR] [MainThread] [asyncio] >>> {line}\n" for line in lines)
    assert vlaunch.diagnose(log, ["m"]).cause.id == "kernel-fault-at-start"


@pytest.mark.parametrize(
    ("size", "expected"), [(200, "m --mm-encoder-attn-backend TRITON_ATTN"), (2, "m --max-num-batched-tokens 1024")]
)
def test_an_allocation_above_the_whole_device_points_at_the_vision_encoder(size, expected):
    error = f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {size} GiB. total capacity of 16 GiB"
    assert first_step(engine_failure(error, PROFILE)) == expected


@pytest.mark.parametrize(
    ("line", "error", "expected"),
    [
        ("m --moe-backend b12", "argument --moe-backend: invalid choice: 'b12'", "m"),
        ("m --tokenizer-mode x", "argument --tokenizer-mode: invalid choice: 'x'", "stop"),
        ("m --block-size x", "argument --block-size: invalid int value: 'x'", "stop"),
        (
            "m --limit-mm-per-prompt image=2",
            "argument --limit-mm-per-prompt: Value image=2 cannot be converted to <function loads>.",
            """m --limit-mm-per-prompt '{"image": 2}'""",
        ),
    ],
)
def test_a_value_that_only_this_version_refuses(line, error, expected):
    assert first_step(f"vllm serve: error: {error}\n", line) == expected


def test_two_old_values_are_two_failures():
    errors = [
        "--limit-mm-per-prompt: Value a=1 cannot be converted",
        "--compilation-config/-cc: 1 validation error for",
    ]
    causes = [analyze(f"vllm serve: error: argument {error}\n").cause() for error in errors]

    assert launches("m --limit-mm-per-prompt a=1 -cc 3", causes)[-1] == (
        """m --limit-mm-per-prompt '{"a": 1}' -cc '{"mode": 3}'"""
    )


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("vllm serve: error: argument --moe-backend: invalid choice: 'a' (choose from {})", "tuning-choice-unknown"),
        (
            "ValidationError: 1 validation error for SomeConfig\nfield\n Input should be {} [type=literal_error]",
            "invalid-setting",
        ),
        ("ValueError: Unknown pooler a. Expected one of [{}].", "unsupported-combination"),
    ],
)
def test_the_names_that_an_error_offers_do_not_decide_its_cause(log, expected):
    assert analyze(log.format("'aiter', 'deep_gemm', 'marlin'") + "\n").cause().id == expected


def test_the_settings_that_pydantic_echoes_do_not_decide_the_cause():
    error = "Value error, Microbatching needs deepep. [type=value_error, input_value=ArgsKwargs((), {'timeout': 0})]"
    log = uncaught(f"ValidationError: 1 validation error for VllmConfig\n  {error}")
    assert first_step(log, "m --enable-dbo") == "m"


def test_a_refused_json_key_is_quoted():
    header = "vllm serve: error: argument --compilation-config/-cc: 1 validation error for CompilationConfig"
    reason = "Unexpected keyword argument [type=unexpected_keyword_argument, input_value=0, input_type=int]"
    evidence = analyze(f"{header}\nmdoe\n  {reason}\n").cause().evidence
    assert [item.text for item in evidence] == [reason, "mdoe", header]
    assert analyze(f"{header}\nmdoe\n").cause().evidence[0].text == header


def test_one_message_from_two_components_is_two_failures():
    places = ("v1/attention/backends/flash_attn.py:forward", "model_executor/layers/fused_moe/layer.py:forward")
    causes = [analyze(engine_failure("NotImplementedError", PROFILE, place)).cause() for place in places]
    assert launches("m", causes)[-1] == "m --attention-backend FLASHINFER --moe-backend triton"


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("m", "ValueError: Pooling is not supported for OLMo."),
        ("m", "ValueError: max_seq_per_batch must be positive"),
        ("m", "ValueError: Unknown request routing policy"),
        ("m --dtype float32", "RuntimeError: expected scalar type Long but found Int"),
    ],
)
def test_a_word_inside_another_aims_at_nothing(line, error):
    assert first_step(engine_failure(error), line) == "stop"


def test_a_name_that_only_begins_like_mla_is_no_mla_model():
    log = engine_failure(FAULT, PROFILE, "v1/attention/backends/flash_attn.py:forward")
    assert first_step(log, "mlab/m") == "mlab/m --attention-backend FLASHINFER"


@pytest.mark.parametrize(("then", "now"), [(6, 6), (6, 10), (10, 6)])
def test_a_launch_is_remembered_whatever_the_budget_of_attempts(then, now):
    def situation(attempts):
        return Situation(Plan.start(launch("m -tp 2")), on().facts, Policy(max_attempts=attempts))

    past = situation(then)
    for _ in range(5):
        past = past.launched().failed(Failure(cause(SEVEN)))
        past = past.after(decide(past))

    assert replayed(situation(now), memory_of(past, worked=True)).plan.launch == past.plan.launch


def test_a_fault_while_serving_gets_single_steps_only():
    fault = cause(SEVEN, phase=Phase.SERVING)
    assert all(len(step.applied) == 1 for step in steps("m -tp 2", [fault] * 6))
