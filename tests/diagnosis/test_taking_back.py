"""A flag can decide how an error is read. If the same error comes without that flag, the flag comes back."""

import shlex
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from tests.diagnosis.logs import analyze, engine_failure, info, uncaught
from tests.diagnosis.test_aim import PROFILE
from tests.diagnosis.test_signatures import CATEGORIES, samples_of
from tests.planner.builders import launch, on, written
from vlaunch._diagnosis import Ending
from vlaunch._planner import Failure, Plan, Policy, Situation, decide

POLICY = Policy(scratch_dir=Path("/scratch"))
NGRAM = "--spec-method ngram"
CONFIGURING = info("non-default args: {}", "utils.py:1")
UNKNOWN = engine_failure("RuntimeError: it broke", PROFILE)


def climb(line, *logs):
    """Each log is read with the command that it follows from, as in `serve`. A policy among them is a reload."""
    situation, steps = Situation(Plan.start(launch(line)), on("0.32", arch="sm86").facts, POLICY), []
    for log in logs:
        if isinstance(log, Policy):
            situation = replace(situation, policy=log)
            continue
        found = analyze(log, *situation.plan.launch.command.args[1:]).cause(Ending(exit_code=1))
        steps.append(decide(situation.launched().failed(Failure(found))))
        situation = situation.launched().after(steps[-1])
    return steps


def launches(line, *logs):
    return [written(step.plan.launch) if step.action == "fallback" else step.action for step in climb(line, *logs)]


def refusal(config, fault):
    return CONFIGURING + uncaught(f"ValidationError: 1 validation error for {config}\n{fault}")


@pytest.mark.parametrize("log", [UNKNOWN, engine_failure("RuntimeError: bad shape", "/torch/_inductor/a.py:run")])
def test_speculation_comes_back_when_it_was_not_the_cause(log):
    assert launches(f"m {NGRAM}", log, log) == ["m", f"m {NGRAM} --enforce-eager"]


@pytest.mark.parametrize("category", CATEGORIES)
def test_no_sample_of_the_catalogue_keeps_a_move_that_left_it_as_it_was(category):
    opted = f"m -tp 2 -ep {NGRAM} --kv-cache-dtype fp8 --block-size 32 --dtype float16 --enable-prefix-caching"
    for samples in (group for groups in samples_of(category).values() for group in groups if group.lines):
        steps = climb(f"{opted} {shlex.join(samples.args)}", *[samples.log(samples.lines[0])] * 3)
        for before, after in pairwise(step.plan for step in steps if step.action == "fallback"):
            assert not any(move is earlier for move in after.moves for earlier in before.moves), samples.lines[0]


def test_a_backend_of_ours_that_changes_how_the_frames_are_read_is_taken_back_too():
    error = "triton.runtime.errors.OutOfResources: out of resource: shared memory"
    log = engine_failure(error, "v1/attention/backends/rocm_aiter_fa.py:forward")
    assert climb("m --attention-backend ROCM_AITER_FA", log, log)[1].taken_back


def test_the_rungs_of_a_launch_without_the_flag_are_still_reached():
    assert "fresh-compile-cache" in [step.applied[0].fallback for step in climb(f"m {NGRAM}", *[UNKNOWN] * 3)]


def test_a_setting_that_the_error_names_comes_back_too():
    log = engine_failure("RuntimeError: block size broke", PROFILE)
    assert launches("m --block-size 32", log, log) == ["m", "m --block-size 32 --enforce-eager"]


def test_another_error_shows_that_the_flag_had_to_go():
    assert launches(f"m {NGRAM}", UNKNOWN, engine_failure("RuntimeError: no", PROFILE))[1] == "m --enforce-eager"


def test_the_last_word_does_not_blame_a_flag_that_made_no_difference():
    log = engine_failure("RuntimeError: it broke")
    assert climb(f"m {NGRAM}", log, log)[1].reason == "every fallback for this cause has been tried"


def test_an_assertion_without_words_is_told_by_its_line():
    one, other = (
        engine_failure("AssertionError", PROFILE).replace("return call(self)", f"assert {name}") for name in "ab"
    )
    assert launches(f"m {NGRAM}", one, one)[1] == f"m {NGRAM} --enforce-eager"
    assert launches(f"m {NGRAM}", one, other)[1] == "m --enforce-eager"


def test_two_flags_that_may_each_cause_it_go_singly_and_then_together():
    log = engine_failure("AssertionError", "v1/core/kv_cache_utils.py:unify_kv_cache_spec_page_size")
    assert launches(f"m {NGRAM} --kv-cache-dtype fp8", log, log, log) == ["m --kv-cache-dtype fp8", f"m {NGRAM}", "m"]


def test_a_backend_that_only_the_flag_rules_out_is_tried_without_it():
    log = engine_failure("RuntimeError: kv_data_type broke", PROFILE, "v1/attention/backends/flashinfer.py:forward")
    first, second = climb("m --kv-cache-dtype fp8", log, log)
    assert (written(first.plan.launch), written(second.plan.launch)) == ("m", "m --attention-backend FLASH_ATTN")
    assert ([item.fallback for item in second.applied], second.taken_back) == (["switch-attention-backend"], ())


def test_a_check_that_the_draft_failed_first_and_the_model_next_costs_no_speculation():
    fault = "  Value error, Number of experts in the model must be greater than 0. [type=value_error, input_value={}]"
    logs = (refusal(config, fault.format(config)) for config in ("SpeculativeConfig", "VllmConfig"))
    assert launches(f"m -ep {NGRAM}", *logs) == ["m -ep", f"m {NGRAM}"]


def test_the_same_fault_of_another_field_is_another_failure():
    fault = "{}\n  Input should be a valid integer [type=int_parsing, input_value='x', input_type=str]"
    logs = refusal("SpeculativeConfig", fault.format("a")), refusal("CacheConfig", fault.format("block-size"))
    assert climb(f"m {NGRAM} --block-size 8", *logs)[1].taken_back == ()


LACKS = "ValueError: Selected backend AttentionBackendEnum.TRITON_ATTN is not valid for this configuration. Reason: {}"
NO_CACHE = (
    "ValueError: No valid attention backend found for cuda with C(). Reasons: {A: [kv_cache_dtype not supported]}."
)
CHOSEN = "m --attention-backend TRITON_ATTN --kv-cache-dtype nvfp4"


@pytest.mark.parametrize(
    ("reasons", "then", "last"),
    [
        (["kv_cache_dtype not supported"], NO_CACHE, "m --attention-backend TRITON_ATTN"),
        (["kv_cache_dtype not supported", "MLA not supported"], NO_CACHE, "m"),
        (["head_size not supported"], NO_CACHE, "m"),
        (["kv_cache_dtype not supported"], "RuntimeError: it broke", "m"),
    ],
)
def test_the_users_backend_returns_once_all_that_it_lacked_has_had_to_go(reasons, then, last):
    assert launches(CHOSEN, engine_failure(LACKS.format(reasons)), engine_failure(then))[1] == last


def test_what_offloading_needed_goes_with_the_offloading():
    refused = engine_failure("ValueError: Connector OffloadingConnector does not support HMA but HMA is enabled.")
    failed = engine_failure("RuntimeError: it broke", "v1/kv_offload/cpu.py:run")
    assert launches("m --kv-offloading-size 4", refused, failed) == [
        "m --kv-offloading-size 4 --disable-hybrid-kv-cache-manager",
        "m",
    ]


@pytest.mark.parametrize(
    ("line", "first", "then", "last"),
    [
        (
            CHOSEN,
            LACKS.format(["kv_cache_dtype not supported"]),
            "RuntimeError: kv_data_type broke",
            "m --kv-cache-dtype nvfp4 --enforce-eager",
        ),
        (
            "m --kv-offloading-size 4",
            "ValueError: Connector OffloadingConnector does not support HMA but HMA is enabled.",
            "RuntimeError: KV offloading broke",
            "m --kv-offloading-size 4 --disable-hybrid-kv-cache-manager --enforce-eager",
        ),
    ],
    ids=["backend", "offloading"],
)
def test_a_flag_that_comes_back_brings_the_step_that_it_needed(line, first, then, last):
    assert launches(line, engine_failure(first), *[engine_failure(then, PROFILE)] * 2)[2] == last


def test_spare_attempts_try_the_other_fallbacks_without_the_flag():
    assert launches(f"m {NGRAM}", *[UNKNOWN] * 4)[3] == "m --enforce-eager"


@pytest.mark.parametrize(
    ("flag", "value", "error"),
    [("--kv-cache-dtype", "fp8", "kv_data_type broke"), ("--decode-context-parallel-size", "2", "DCP broke")],
)
@pytest.mark.parametrize("frames", [(), ("v1/attention/backends/flashinfer.py:forward",)], ids=["unplaced", "backend"])
def test_a_removal_is_not_tried_again_once_its_flag_is_pinned(flag, value, error, frames):
    log = engine_failure(f"RuntimeError: {error}", PROFILE, *frames)
    pinned = replace(POLICY, pins=(flag,), max_attempts=12)
    first, *later = climb(f"m -tp 2 {flag} {value}", log, pinned, *[log] * 8)
    assert not first.plan.launch.command.has(flag)
    assert all(step.plan.launch.command.has(flag) for step in later if step.action == "fallback")


def test_tensor_parallel_does_not_climb_back_to_a_size_that_the_figures_ruled_out():
    error = "ValueError: Weight input_size_per_partition = {} is not divisible by min_thread_k = 128."
    logs = (engine_failure(error.format(width)) for width in (11008 // 8, 4736 // 2))
    assert launches("m -tp 8 -pp 1", *logs) == ["m -tp 2 -pp 4", "m -tp 1 -pp 8"]


def test_a_fault_before_any_model_exists_changes_none_of_its_kernels():
    log = engine_failure("RuntimeError: CUDA error: unknown error", "v1/worker/gpu_worker.py:init_device")
    assert launches("m", log, log, log) == ["restart", "restart", "stop"]


def test_a_step_does_not_return_with_its_flag_once_it_is_pinned():
    first, then = (engine_failure(LACKS.format(["kv_cache_dtype not supported"])), "RuntimeError: kv_data_type broke")
    pinned = replace(POLICY, pins=("--attention-backend",))
    steps = climb(CHOSEN, first, engine_failure(then, PROFILE), pinned, engine_failure(then, PROFILE))
    assert [step.plan.launch.command.get("--attention-backend") for step in steps] == [None, *["TRITON_ATTN"] * 2]


KERNEL_FAULT = engine_failure("RuntimeError: CUDA error: an illegal memory access was encountered", PROFILE)


def test_the_last_attempt_turns_off_again_what_was_only_tried_beside_the_flag():
    command = climb(f"m -tp 2 {NGRAM}", *[UNKNOWN] * 5)[-1].plan.launch.command
    assert (command.has("--spec-method"), command.has("--enforce-eager")) == (False, True)


@pytest.mark.parametrize("log", [UNKNOWN, KERNEL_FAULT], ids=["unknown", "fault"])
def test_second_tries_repeat_no_launch(log):
    steps = climb(f"m -tp 2 {NGRAM} --block-size 32", *[log] * 30)
    digests = [step.plan.launch.digest for step in steps if step.action == "fallback"]
    assert len(set(digests)) == len(digests) > 3


def test_the_last_attempt_goes_to_an_untried_backend_before_a_mix_of_tried_steps():
    log = engine_failure("RuntimeError: Assertion error (csrc/apis/attention.hpp:20): next_n == 1")
    assert "switch-linear-backend" in [
        item.fallback for step in climb(f"m {NGRAM}", *[log] * 5) for item in step.applied
    ]


def test_flags_that_go_together_do_not_show_an_earlier_step_to_be_needless():
    first = engine_failure(LACKS.format(["block_size not supported"]))
    then = engine_failure("RuntimeError: kv_data_type and block size broke")
    assert launches(f"{CHOSEN} --block-size 32", first, *[then] * 4)[-1] == "m"
