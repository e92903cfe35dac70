"""Where an error was raised decides what its words mean, what it is called, and whether a restart comes first."""

import pytest

import vlaunch
from tests.diagnosis.logs import ACCESS, CATALOGUE, READY, analyze, engine_failure, logged, traceback, uncaught
from tests.diagnosis.test_aim import FAULT, PROFILE, first_step
from vlaunch._diagnosis import Analyzer
from vlaunch._types.cause import Outlook

ATTENTION = "v1/attention/backends/flashinfer.py:forward"


def failed_step(error, frame):
    frames = "v1/engine/core.py:run_busy_loop", frame
    return logged("EngineCore encountered a fatal error.\n" + traceback(error, *frames))


@pytest.mark.parametrize(
    ("error", "frames", "expected"),
    [
        ("ValueError: checkpoint_cu_starts must be int64", ["/flashinfer/gdn_prefill.py:run"], "--gdn-prefill-backend"),
        ("RuntimeError: world_size 3 is unsupported", ["custom_all_reduce.py:f", "/torch/_ops.py:f"], "all-reduce"),
        ("RuntimeError: insufficient shared memory for it", ["/flashinfer/gemm/a.py:f"], "--linear-backend"),
        ("_PlanUnsupportedError: no such output type", ["/flashinfer/mla/a.py:plan"], "--attention-backend"),
    ],
)
def test_a_kernels_words_for_its_arguments_are_not_taken_for_the_launchs(error, frames, expected):
    assert expected in first_step(engine_failure(error, PROFILE, *frames), "m -tp 2")


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        ("/flashinfer/fused_moe/core.py:run", "--moe-backend"),
        ("/flashinfer/gemm/base.py:mm_fp4", "--linear-backend"),
        ("/flashinfer/prefill.py:plan", "--attention-backend"),
        ("/flashinfer/fused_moe/core.py:<module>", "stop"),
    ],
)
def test_a_package_that_only_one_of_flashinfers_kernels_lacks_costs_that_kernel(frame, expected):
    assert expected in first_step(engine_failure("ModuleNotFoundError: No module named 'cutlass'", PROFILE, frame))


@pytest.mark.parametrize(
    ("caller", "expected"),
    [("__init__.py:<module>", "import-error"), ("compilation/backends.py:compile", "compilation-error")],
)
def test_the_import_of_the_compiler_is_no_compilation_unless_one_asked_for_it(caller, expected):
    frames = "a.py:main", caller, "/torch/_inductor/lowering.py:<module>", "/torch/_inductor/utils.py:load"
    assert analyze(traceback("LookupError: odd", *frames)).cause().id == expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("RuntimeError: Plan index 13 is odd\n", "quantized-kernel-error"),
        ("RuntimeError: index 13 is odd\n", "unknown-exception"),
        (traceback(FAULT, "v1/attention/backends/flashinfer.py:forward"), "attention-error"),
        (READY + engine_failure(FAULT, "v1/attention/backends/flashinfer.py:forward"), "gpu-kernel-fault"),
        (traceback(FAULT, "model_executor/layers/layernorm.py:forward"), "gpu-kernel-fault"),
    ],
)
def test_a_cause_that_says_little_is_named_after_its_component(log, expected):
    assert analyze(log).cause().id == expected


@pytest.mark.parametrize(("model", "expected"), [("EagleM", "speculative-error"), ("M", "weight-loading-error")])
def test_the_checkpoint_is_not_blamed_for_the_draft(model, expected):
    log = engine_failure(f"AttributeError: '{model}' object has no attribute 'x'", "models/m.py:load_weights")
    assert analyze(log, "--speculative-config", "{}").cause().id == expected


def test_a_full_shared_memory_explains_what_nccl_reports():
    log = "h:1:1 [0] NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a (size 9637888)\n"
    log += engine_failure("RuntimeError: NCCL error: unhandled cuda error")
    assert (analyze(log).cause().id, first_step(log, "m -tp 2")) == ("shm-too-small", "NCCL_SHM_DISABLE=1 m -tp 2")


@pytest.mark.parametrize(
    ("before", "error", "frame", "expected"),
    [
        ("", "TypeError: odd", ATTENTION, "fallback"),
        (ACCESS, "TypeError: odd", ATTENTION, "restart"),
        (READY, "TypeError: odd", ATTENTION, "restart"),
        ("", FAULT, ATTENTION, "restart"),
        ("", "TypeError: odd", "v1/a.py:f", "restart"),
    ],
)
def test_a_components_error_skips_the_restart_until_a_request_was_answered(before, error, frame, expected):
    assert vlaunch.diagnose(before + failed_step(error, frame), ["m"]).next.action == expected


@pytest.mark.parametrize(("on_trial", "expected"), [(True, Outlook.REPEATS), (False, Outlook.MAY_PASS)])
@pytest.mark.parametrize(
    ("error", "frame"), [("TypeError: odd", ATTENTION), ("AssertionError: requires BF16", "v1/a.py:f")]
)
def test_only_our_own_first_request_proves_a_components_error(error, frame, on_trial, expected):
    analyzer = Analyzer(CATALOGUE, serving=True, on_trial=on_trial)
    analyzer.feed(failed_step(error, frame).encode())
    assert analyzer.cause().outlook is expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ('File "aiter/ops/a.py", line 8, in plan\nAssertionError: odd\n', "aiter-error"),
        ("(EngineCore) ERROR [fa_utils.py:145] Cannot use FA version 2 is not supported\n", None),
        ("[Autotuner]: Skipping tactic 3, due to failure:\nFailed to initialize cutlass TMA WS grouped gemm\n", None),
        ("[Autotuner]: Skipping tactic 3\nRuntimeError: no grouped gemm\n", "moe-error"),
        ("AssertionError at a.py:46\n", "unknown-exception"),
    ],
)
def test_lines_as_people_shorten_them(log, expected):
    assert getattr(analyze(log).cause(), "id", None) == expected


@pytest.mark.parametrize(("gib", "expected"), [(256, "--mm-encoder-attn-backend"), (2, "--gpu-memory-utilization")])
def test_no_share_makes_room_for_an_allocation_beyond_any_device(gib, expected):
    assert expected in first_step(f"torch.OutOfMemoryError: HIP out of memory. Tried to allocate {gib}.00 GiB\n")


@pytest.mark.parametrize(
    ("level", "since", "expected"), [("ERROR", 1, True), ("ERROR", 50, False), ("WARNING", 1, False)]
)
def test_while_it_serves_only_a_recent_error_explains_another(level, since, expected):
    line = logged("Fetching failed: Error while creating shared memory segment /dev/shm/nccl-a", level, source="a.py:1")
    log = READY + line + ACCESS * since + failed_step("RuntimeError: NCCL error: unhandled cuda error", "a.py:f")
    assert (analyze(log).cause().id == "shm-too-small") is expected


def test_a_full_disk_under_a_compiled_model_is_not_the_compile_caches():
    frames = "compilation/cuda_graph.py:__call__", "/torch/_inductor/output_code.py:__call__", "connector.py:save"
    assert analyze(engine_failure("OSError: [Errno 28] No space left on device", *frames)).cause().fallbacks == ()


@pytest.mark.parametrize(("words", "expected"), [("an illegal memory access", True), ("invalid argument", False)])
def test_a_fault_that_the_all_reduce_reports_may_be_any_kernels(words, expected):
    ladder = analyze(f"Failed: Cuda error csrc/custom_all_reduce.cuh:455 '{words}'\n").cause().fallbacks
    assert ladder[1] == "disable-custom-all-reduce"
    assert ("eager-mode" in ladder) is expected


@pytest.mark.parametrize(
    "module",
    ["layers/attention/mm_encoder_attention", "config/speculative", "v1/spec_decode/eagle", "kv_transfer/__init__"],
)
@pytest.mark.parametrize("error", ["KeyError: 'odd'", "NVMLError_NoPermission: Insufficient Permissions"])
def test_a_component_is_not_blamed_for_being_imported_on_the_way(module, error):
    def cause(*way):
        found = analyze(
            engine_failure(error, *way, "utils.py:<module>", "a.py:f"), "--speculative-config", "{}"
        ).cause()
        return found.id, found.fallbacks

    assert cause(f"{module}.py:<module>") == cause("other.py:<module>")


@pytest.mark.parametrize(
    ("error", "frames", "expected"),
    [
        ("OSError: [Errno 28] No space left on device", ["/flashinfer/jit/core.py:<module>"], "fresh-compile-cache"),
        (
            "NVMLError_InvalidArgument: Invalid Argument",
            ["device_communicators/custom_all_reduce.py:__init__", "pynvml.py:nvmlDeviceGetHandleByIndex"],
            "disable-custom-all-reduce",
        ),
    ],
)
def test_a_fault_of_the_machine_is_avoided_where_it_struck(error, frames, expected):
    assert expected in analyze(engine_failure(error, *frames)).cause().fallbacks


def test_a_refused_config_is_reported_with_the_reason():
    reason = "TypeError: Field 'x' expected int"
    log = engine_failure(f"errors.StrictDataclassFieldValidationError: Validation error for field 'x':\n    {reason}")
    cause = analyze(log).cause()
    assert (cause.id, cause.evidence[1].text) == ("model-config-refused", reason)


def test_a_plugins_own_error_is_quoted_and_not_the_try_of_its_path_as_a_name():
    loader, own = "utils/import_utils.py:import_plugin", "ModuleNotFoundError: No module named 'acme'"
    tries = traceback("ModuleNotFoundError: No module named '/srv/parser'", loader)
    tries += "\nDuring handling of the above exception, another exception occurred:\n\n"
    tries += traceback(own, loader, "utils/import_utils.py:import_from_path", "/srv/parser.py:<module>")

    cause = analyze(logged(tries) + uncaught("KeyError: 'invalid tool call parser: own'")).cause()

    assert (cause.id, cause.evidence[0].text) == ("parser-plugin-failed", own)
