"""From a log to the first step: it changes the component that failed, and never to what failed."""

import pytest

import vlaunch
from tests.diagnosis.logs import ACCESS, READY, WRAPPER, analyze, engine_failure, info, logged, traceback
from tests.planner.builders import cause, launch, launches, on, written
from vlaunch._catalogue.components import parts
from vlaunch._catalogue.fallbacks import FALLBACKS
from vlaunch._diagnosis import Ending
from vlaunch._facts import Facts
from vlaunch._facts.host import Hardware
from vlaunch._facts.host.facts import Device
from vlaunch._facts.model import ModelFacts
from vlaunch._planner import Failure, Plan, Situation, decide
from vlaunch._planner.switches import CONDITIONS

NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
FAULT = "RuntimeError: CUDA error: an illegal memory access was encountered"
PROFILE = "v1/worker/gpu_worker.py:determine_available_memory"
EXPERTS = "model_executor/layers/fused_moe/experts/{}_moe.py:apply"
WARM_UP = "model_executor/warmup/jit_warmup.py:warmup"
TABLE = info("""Backends selected for M (m):
  layer     | count | backend                              | modules
  attention |     2 | TORCH_SDPA                           | visual.blocks.[0-1].attn
  attention |     4 | TRITON_ATTN [kv_cache=fp8]           | model.layers.[0-3].self_attn.attn
  attention |     9 | GDN_ATTN                             | model.layers.[4-12].linear_attn
  linear    |     8 | CutlassNvFp4LinearKernel             | model.layers.[0-3].self_attn.{qkv_proj,o_proj}
  linear    |     1 | unquantized [w=bfloat16]             | lm_head
  moe       |     4 | MarlinExperts [w=nvfp4, a=bfloat16]  | model.layers.[0-3].mlp.experts""")


def first_step(log, line="m", served=None, **machine):
    start = launch(line)
    found = analyze(log, *start.command.args[1:]).cause(Ending(exit_code=1))
    step = decide(Situation(Plan.start(start), on(**machine).facts).launched().failed(Failure(found, served)))
    return written(step.plan.launch) if step.action == "fallback" else step.action


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([EXPERTS.format("flashinfer_cutlass"), "/flashinfer/jit/core.py:run"], "m --moe-backend triton"),
        ([EXPERTS.format("triton")], "m --moe-backend marlin"),
        (["model_executor/kernels/linear/nvfp4/flashinfer.py:apply"], "m --linear-backend marlin"),
        (["model_executor/kernels/linear/scaled_mm/deep_gemm.py:apply"], "VLLM_USE_DEEP_GEMM=0 m"),
        (["v1/attention/backends/flashinfer.py:forward"], "m --attention-backend FLASH_ATTN"),
        (["layers/mm_encoder_attention.py:forward", "/flash_attn/a.py:f"], "m --mm-encoder-attn-backend TORCH_SDPA"),
        (["model_executor/layers/layernorm.py:forward"], "stop"),
        ([WARM_UP, EXPERTS.format("triton")], "m --moe-backend marlin"),
        ([WARM_UP], """m --kernel-config '{"enable_jit_warmup": false, "enable_cutedsl_warmup": false}'"""),
        (["model_executor/layers/fused_moe/layer.py:<module>", "/torch/cuda/__init__.py:init"], "stop"),
    ],
)
def test_the_frames_tell_the_component_and_its_implementation(frames, expected):
    assert first_step(engine_failure(NO_KERNEL, PROFILE, *frames)) == expected


def test_aiter_is_not_blamed_where_nothing_shows_it():
    assert vlaunch.diagnose(engine_failure(NO_KERNEL, PROFILE), ["m"]).next.action == "stop"


def test_a_model_that_was_never_built_is_not_run_another_way():
    built = "model_executor/model_loader/utils.py:initialize_model", "model_executor/layers/fused_moe/layer.py:__init__"
    ladders = [analyze(engine_failure("RuntimeError: odd", *frames)).cause().fallbacks for frames in (built, built[1:])]
    assert set(ladders[1]) - set(ladders[0]) == {"eager-mode", "disable-autotuning"}


@pytest.mark.parametrize(
    ("reasons", "expected"),
    [
        ("A: [kv_cache_dtype not supported, sparse not supported], B: [kv_cache_dtype not supported]}.", "m"),
        ("A: [kv_cache_dtype not supported, sparse not supported], B: [compute capability not supported]}.", "stop"),
        ("A: [kv_cache_dtype not supported, sparse not supported], B: [kv_ca", "m"),
    ],
    ids=["one-would-do", "none-would", "cut-off"],
)
@pytest.mark.parametrize("given", ["C(a=1)", "C(a={})"])
def test_a_setting_goes_only_if_some_backend_would_then_do(given, reasons, expected):
    log = engine_failure(f"ValueError: No valid attention backend found for cuda with {given}. Reasons: {{{reasons}")
    assert first_step(log, "m --kv-cache-dtype fp8") == expected


@pytest.mark.parametrize(
    ("frame", "line", "expected"),
    [
        ("v1/worker/mamba_utils.py:preprocess_mamba", "m -sc {}", "m -sc '{}' --no-enable-prefix-caching"),
        ("v1/a.py:f", "m -sc {}", "m"),
        ("v1/a.py:f", "m", "stop"),
    ],
)
def test_without_triton_a_launch_loses_only_what_needs_it(frame, line, expected):
    log = engine_failure("TypeError: 'function' object is not subscriptable", frame)
    assert first_step(log, line, platform="cpu") == expected


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"platform": "rocm", "arch": "gfx942"}, "VLLM_ROCM_USE_AITER=1 m"),
        ({"platform": "cuda", "arch": "sm75"}, "stop"),
        ({"platform": "cuda"}, "stop"),
        ({"platform": "cpu"}, "stop"),
    ],
)
def test_a_hint_for_rocm_is_followed_only_there(machine, expected):
    error = "ValueError: No MXFP4 MoE backend supports the deployment: AITER is off, set VLLM_ROCM_USE_AITER=1"
    assert first_step(engine_failure(error), **machine) == expected


@pytest.mark.parametrize(("dtype", "expected"), [("float32", "m --dtype bfloat16"), ("bfloat16", "stop")])
def test_only_float32_is_a_number_type_that_no_backend_may_have(dtype, expected):
    error = f"No valid attention backend found with C(dtype=torch.{dtype}). Reasons: {{A: [dtype not supported]}}."
    assert first_step(engine_failure(f"ValueError: {error}"), f"m --dtype {dtype}") == expected


def test_a_cache_that_stays_fp8_without_the_flag_is_then_set_to_16_bits():
    still, gone = (cause("unquantized-kv-cache", cache_type=kind) for kind in ("fp8", "auto"))
    assert launches("m --kv-cache-dtype fp8", [still, still]) == ["m", "m --kv-cache-dtype bfloat16"]
    assert launches("m --kv-cache-dtype fp8", [still, gone]) == ["m", "stop"]


def test_a_draft_that_no_backend_suits_costs_only_speculation():
    error = "ValueError: No valid attention backend found for cuda with C(a=1). Reasons: {A: [sparse not supported]}."
    assert first_step(engine_failure(error, "v1/spec_decode/eagle.py:load_model"), "m --speculative-config {}") == "m"


def test_a_checkpoint_that_asks_for_an_fp8_cache_counts_like_the_flag():
    config = "dtype=torch.bfloat16, max_seq_len=8, quantization=modelopt, kv_cache_dtype=fp8_e4m3, seed=0"
    start = info(f"Initializing a V1 LLM engine (v0.32.0) with config: {config}")
    log = start + engine_failure("ValueError: FP8 KV cache is not supported by the Triton MLA backend on this GPU")
    assert first_step(log, "m", arch="sm80") == "m --kv-cache-dtype bfloat16"


def test_of_several_attention_backends_the_frames_tell_which_failed():
    chosen = info("Using TRITON_ATTN attention backend out of potential backends: ['TRITON_ATTN']")
    log = chosen + engine_failure(NO_KERNEL, PROFILE, "v1/attention/backends/flashinfer.py:forward")
    assert first_step(log, "m --kv-cache-dtype fp8") == "m --kv-cache-dtype fp8 --attention-backend TRITON_ATTN"


@pytest.mark.parametrize(
    ("arch", "expected"), [("sm100", "m-NVFP4 --moe-backend marlin"), ("sm120", "m-NVFP4")], ids=["usual", "unusual"]
)
def test_a_backend_that_crashed_is_left_to_vllm_only_if_it_would_choose_another(arch, expected):
    log = engine_failure(NO_KERNEL, PROFILE, EXPERTS.format("trtllm_nvfp4"))
    assert first_step(log, "m-NVFP4 --moe-backend flashinfer_trtllm", arch=arch) == expected


def test_a_crash_that_may_show_late_keeps_its_other_suspects():
    found = analyze(engine_failure(FAULT, PROFILE, EXPERTS.format("triton"))).cause()
    assert found.fallbacks[0] == "switch-moe-backend"
    assert "eager-mode" in found.fallbacks


def test_with_nothing_to_aim_at_each_suspect_gets_one_attempt():
    found = analyze(engine_failure(FAULT, PROFILE)).cause()
    assert launches("m", [found] * 3) == [
        "m --enforce-eager",
        "m --attention-backend FLASHINFER",
        "m --moe-backend triton",
    ]


def test_three_backends_are_tried_before_the_next_suspect():
    found = analyze(engine_failure(FAULT, PROFILE, "v1/attention/backends/tree_attn.py:forward")).cause()
    tried = launches("m --attention-backend TREE_ATTN", [found] * 4)
    assert ["--enforce-eager" in line for line in tried] == [False, False, False, True]


@pytest.mark.parametrize(
    ("line", "error", "expected"),
    [
        ("m", "ValueError: No such layout. Set VLLM_KV_CACHE_LAYOUT=HND.", "VLLM_KV_CACHE_LAYOUT=HND m"),
        ("m", "ValueError: Not here; pass --no-mm-device-do-normalize.", "m --no-mm-device-do-normalize"),
        ("VLLM_GDN_DECODE_KERNEL=cuda m", "ValueError: VLLM_GDN_DECODE_KERNEL=cuda is not supported", "m"),
        ("m", "ValueError: VLLM_GDN_DECODE_KERNEL=cuda is not supported", "stop"),
        ("m", "ValueError: Avoid this by passing --block-size 32 or --block-size 64.", "m --block-size 32"),
        ("m", "ValueError: Such layers need `--enable-prefix-caching`.", "m --enable-prefix-caching"),
        ("m", "ValueError: Pass --enable-prompt-embeds or use --port 1.", "stop"),
        ("m --dtype half", "AssertionError: This attention requires BF16.", "m --dtype bfloat16"),
        ("m --dtype bfloat16", "RuntimeError: expected scalar type Float", "stop"),
        ("m --dtype bfloat16", "RuntimeError: expected scalar type Half", "stop"),
        (
            "m-nvfp4",
            "RuntimeError: No supported CUDA architectures found for major versions [12].",
            "m-nvfp4 --linear-backend marlin",
        ),
        ("m-nvfp4", "RuntimeError: moe_marlin_gemm gave up", "m-nvfp4 --moe-backend cutlass"),
        ("Kimi-K2", "RuntimeError: A bad block_table", "Kimi-K2 --attention-backend TRITON_MLA"),
        ("m", "TypeError: Set VLLM_ALLOW_INSECURE_SERIALIZATION=1 to allow it.", "stop"),
        ("m --kv-cache-dtype nvfp4", "ValueError: --kv-cache-dtype nvfp4 requires sm100f", "m"),
        ("m --linear-backend flashinfer_trtllm", "RuntimeError: Check failed: a layout", "m"),
        ("m --linear-backend marlin", "RuntimeError: Check failed: a layout", "stop"),
    ],
)
def test_an_unknown_error_is_answered_by_what_it_names_or_what_the_launch_asked_for(line, error, expected):
    assert first_step(engine_failure(error), line) == expected


def test_a_kernel_that_we_chose_is_not_taken_for_the_users_choice():
    causes = [cause("switch-linear-backend", id="one", linear_choice="marlin", linear_format="nvfp4")]
    tried = launches("m", [*causes, cause("default-kernels", id="other")])
    assert tried == ["m --linear-backend cutlass", "stop"]


def test_a_workspace_that_failed_is_a_suspect_only_where_nothing_follows():
    log = logged("Failed to initialize FlashInfer All Reduce workspace: timed out", "WARNING")
    assert analyze(log).cause() is None
    assert analyze(log).cause(Ending(stalled_seconds=600)).fallbacks[0] == "disable-fusion"
    assert analyze(log + info("GPU KV cache size: 9")).cause(Ending(exit_code=1)).fallbacks == ()


def test_a_traceback_is_read_behind_the_tags_of_an_applications_logger():
    lines = traceback("AssertionError", "v1/attention/ops/triton_unified_attention.py:run").splitlines()
    log = "".join(f"[2025-01-02 10:00:00,000] [ERROR] [MainThread] [app] | {line}\n" for line in lines)
    assert analyze(log).cause().id == "attention-error"


def test_a_quantized_cache_goes_when_no_attention_backend_has_helped():
    found = analyze(engine_failure("AssertionError", PROFILE, "v1/attention/backends/mla/triton_mla.py:run")).cause()
    assert launches("m --kv-cache-dtype fp8", [found]) == ["m"]


def test_aiters_own_lines_show_that_it_is_on():
    log = "[aiter] import [module_rmsnorm] under /aiter/jit/module_rmsnorm.so\n" + engine_failure(FAULT, PROFILE)
    assert [change.name for change in vlaunch.diagnose(log, ["m"]).next.changes] == ["VLLM_ROCM_USE_AITER"]


def test_the_table_of_backends_is_read():
    values = analyze(TABLE + engine_failure(NO_KERNEL, PROFILE)).cause().values
    assert {
        "vision_backend": "TORCH_SDPA",
        "attention_backend": "TRITON_ATTN",
        "linear_choice": "CutlassNvFp4LinearKernel",
        "moe_choice": "MarlinExperts",
        "moe_format": "nvfp4",
    }.items() <= values.items()


@pytest.mark.parametrize(("arch", "expected"), [("sm120", "m --moe-backend cutlass"), ("sm86", "stop")])
def test_the_next_backend_suits_the_format_and_the_card(arch, expected):
    log = TABLE + engine_failure(NO_KERNEL, PROFILE, "model_executor/layers/fused_moe/layer.py:forward")
    assert first_step(log, arch=arch) == expected


@pytest.mark.parametrize(
    ("capability", "expected"), [("sm86", "m --kv-cache-dtype fp8 --attention-backend FLASHINFER"), ("sm75", "m")]
)
def test_an_fp8_cache_is_kept_where_flashinfer_serves_it(capability, expected):
    log = engine_failure("ValueError: FP8 KV cache is not supported by the Triton attention backend on X")
    assert first_step(log, "m --kv-cache-dtype fp8", arch=capability) == expected


def test_when_vllm_refused_every_backend_none_is_tried():
    log = engine_failure("NotImplementedError: No FP8 MoE backend supports the deployment configuration.")
    assert first_step(log) == "stop"


@pytest.mark.parametrize(("line", "expected"), [("m -tp 2 -dcp 2", "m -tp 2"), ("m -tp 2 --block-size 32", "stop")])
def test_a_setting_goes_only_if_the_error_itself_names_it(line, expected):
    error = "ValueError: Decode context parallelism needs more ranks. [type=value_error, input_value=block size]"
    assert first_step(engine_failure(error), line) == expected


@pytest.mark.parametrize(
    ("frame", "line", "expected"),
    [
        ("v1/worker/gpu_ubatch_wrapper.py:_run_ubatches", "m --enable-dbo", "m"),
        ("model_executor/models/vision.py:run_dp_sharded_vision_model", "m --mm-encoder-tp-mode data", "m"),
        ("model_executor/layers/layernorm.py:forward", "m --enable-dbo", "m --enable-dbo --enforce-eager"),
    ],
)
def test_a_setting_goes_when_code_fails_that_only_it_runs(frame, line, expected):
    assert first_step(engine_failure("AssertionError", PROFILE, frame), line) == expected


def test_a_feature_that_is_on_by_default_is_turned_off_when_the_error_names_it():
    log = engine_failure("ValueError: This connector is not compatible with async scheduling.")
    assert first_step(log) == "m --no-async-scheduling"


def test_a_native_crash_is_placed_by_the_thread_that_crashed():
    log = """Fatal Python error: Segmentation fault

Thread 0x01 (most recent call first):
  File "/lib/site-packages/vllm/v1/attention/backends/flash_attn.py", line 1 in forward

Current thread 0x02 (most recent call first):
  File "/lib/site-packages/vllm/model_executor/layers/fused_moe/experts/triton_moe.py", line 1 in apply
"""
    assert analyze(log).cause().values["component"] == "moe"


def test_a_complaint_without_a_traceback_counts_only_as_the_last_words():
    complaint = "Unsupported tile for MoE gemm\n"
    assert first_step(complaint + WRAPPER) == "m --moe-backend triton"
    assert analyze(complaint + info("All is well")).cause() is None
    assert analyze("Unsupported tile for MoE gemm, falling back\n").cause() is None
    assert analyze(READY + complaint).cause() is None


def test_a_native_abort_is_answered_by_what_it_printed_last():
    log = f"terminate called after throwing an instance of 'c10::Error'\n  what():  {FAULT.partition(': ')[2]}\n"
    assert first_step(info("Starting profile run") + log + WRAPPER) == "m --enforce-eager"


def test_a_fault_in_the_words_of_cudas_core_dump_is_a_kernels():
    log = info("Starting profile run") + "CUDA Exception: Warp Illegal Instruction\n" + WRAPPER
    assert analyze(log).cause().id == "kernel-fault-at-start"


def test_a_damaged_compile_cache_is_replaced_before_compiling_is_given_up():
    log = engine_failure("EOFError: Ran out of input", PROFILE, "/torch/_inductor/codecache.py:load")
    assert analyze(log).cause().fallbacks == ("fresh-compile-cache", "eager-mode")
    assert "fresh-compile-cache" not in analyze(engine_failure("EOFError: Ran out of input")).cause().fallbacks


@pytest.mark.parametrize(("line", "expected"), [("m", "stop"), ("m -tp 2", "VLLM_ALLREDUCE_USE_SYMM_MEM=0 m -tp 2")])
def test_a_call_that_fails_before_there_is_a_model_is_not_blamed_on_its_kernels(line, expected):
    log = engine_failure("RuntimeError: CUDA error: invalid resource handle", "v1/worker/gpu_worker.py:init_device")
    assert first_step(log, line) == expected


def test_the_variable_that_asked_for_a_failing_moe_kernel_goes_once_other_backends_have_not_helped():
    found = analyze(engine_failure("AssertionError: FusedMoE cannot route this")).cause()
    assert launches("VLLM_USE_FLASHINFER_MOE_FP8=1 m", [found] * 3)[-1] == "VLLM_USE_FLASHINFER_MOE_FP8=0 m"


@pytest.mark.parametrize("error", ["AssertionError", "RuntimeError: shape mismatch: a value", "RuntimeError: FlashMLA"])
def test_a_bare_exception_is_restarted_where_the_log_shows_that_vllm_served(error):
    log = READY + ACCESS + logged("EngineCore encountered a fatal error.\n" + traceback(error, "v1/a.py:f"))
    assert vlaunch.diagnose(log, ["m"]).next.action == "restart"


def test_an_import_that_vllm_did_without_is_not_the_cause():
    optional = logged(traceback("ModuleNotFoundError: No module named 'extra'", "utils/extra.py:load"))
    log = optional + info("Going on") + engine_failure(FAULT, PROFILE)
    assert analyze(log).cause().id == "kernel-fault-at-start"


def test_a_missing_operator_is_not_answered_by_a_restart():
    error = traceback(
        "AttributeError: '_OpNamespace' '_C' object has no attribute 'x'", "v1/engine/core.py:run_busy_loop"
    )
    assert first_step(READY + ACCESS + logged(f"EngineCore encountered a fatal error.\n{error}"), served=60) == "stop"


def test_a_small_gpu_that_the_launch_does_not_use_does_not_count():
    devices = tuple(Device("cuda", "GPU", "sm89", gib << 30, None) for gib in (48, 2))
    facts = Facts(Hardware(devices=devices), model=ModelFacts(weight_bytes=16 << 30))
    assert launches("m", [cause("lower-memory-share")], target=(facts, {})) == ["m --gpu-memory-utilization 0.82"]


def test_a_lever_that_left_the_cache_more_memory_stays():
    short = [cause("raise-memory-share eager-mode", "kv-cache", cache_room_gib=gib) for gib in (-2, -0.5)]
    assert launches("m", short)[-1] == "m --gpu-memory-utilization 0.95 --enforce-eager"


def test_the_tables_name_only_what_exists():
    assert {name for part in parts().component for name in part.fallbacks} <= set(FALLBACKS)
    assert {name for fallback in FALLBACKS.values() for name in fallback.needs} == set(CONDITIONS)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("ValueError: Model architectures ['NovelDraftModel'] are not supported for now.", "m"),
        (
            "ValueError: Model architectures ['Novel'] are not supported for now. Supported architectures: Medusa",
            "stop",
        ),
        ("RuntimeError: Cannot find any model weights with `org/Main-DFlash`", "stop"),
        ("KeyError: 'model.layers.61.eh_proj.weight_scale'", "m"),
        ("KeyError: 'model.layers.60.o_proj.weight_scale'", "stop"),
        (
            "RuntimeError: fused_gdn_decode: no kernel image is available",
            "VLLM_GDN_DECODE_KERNEL=triton m --speculative-config '{}'",
        ),
    ],
)
def test_what_would_end_the_main_model_costs_only_the_draft_where_it_names_that(error, expected):
    assert first_step(engine_failure(error), "m --speculative-config {}") == expected


@pytest.mark.parametrize("dtype", ["auto", "bfloat16"])
def test_a_flag_that_asks_for_nothing_does_not_choose_the_ladder(dtype):
    log = engine_failure("ValueError: type fp8e4nv not supported in this architecture.")
    ladders = [analyze(log, *flags).cause().fallbacks for flags in ([], ["--kv-cache-dtype", dtype])]

    assert ladders[0] == ladders[1] != analyze(log, "--kv-cache-dtype", "fp8").cause().fallbacks


@pytest.mark.parametrize(
    ("line", "error"),
    [
        (
            "m --prefix-caching-hash-algo xxhash",
            "ModuleNotFoundError: xxhash does the prefix caching hash: pip install it",
        ),
        ("m --enable-cumem-allocator", "ValueError: cumem allocator is not supported on current platform."),
        ("m --load-format runai_streamer", "ModuleNotFoundError: No module named 'runai_model_streamer'"),
    ],
)
def test_a_speed_up_that_is_not_installed_is_done_without(line, error):
    assert first_step(engine_failure(error), line) == "m"


def test_a_first_start_that_ran_out_of_time_gets_more_at_once():
    log = engine_failure("TimeoutError: Timed out waiting for engine core processes to start.")

    assert first_step(log) == "VLLM_ENGINE_READY_TIMEOUT_S=3600 m"
    assert first_step(log, "VLLM_ENGINE_READY_TIMEOUT_S=60 m") == "restart"


@pytest.mark.parametrize("signal", ["8 (Floating point exception: integer divide by zero)", "11 (Segmentation fault)"])
def test_a_crash_that_ucx_reports_is_placed_by_its_libraries_and_is_not_ucxs_own(signal):
    log = info("Model loading took 1 GiB") + (
        f"[host:7:0:7] Caught signal {signal}\n==== backtrace (tid: 7) ====\n"
        " 0  /opt/ucx/lib/libucs.so.0(ucs_handle_error+0x2e4) [0x7f00]\n"
        " 1  /cache/flashinfer/fused_moe_sm100.so(_ZN3moe3run+0x7f) [0x7f01]\n"
    )

    assert first_step(log).startswith("m --moe-backend")


@pytest.mark.parametrize(
    "line", ["Capturing prefill CUDA graphs (FULL):  90%|###| 44/49", "Capturing model for DSpark speculator..."]
)
def test_a_fault_while_the_newer_runner_captures_is_one_of_capture(line):
    cause = analyze(info(line) + engine_failure(FAULT)).cause()

    assert cause.fallbacks[0] == "piecewise-graphs"


def test_a_failure_in_the_only_backend_for_a_cache_format_gives_up_that_format():
    log = engine_failure("RuntimeError: odd", PROFILE, "v1/attention/backends/turboquant_attn.py:forward")

    assert first_step(log, "m --kv-cache-dtype turboquant_k8v4") == "m"


def test_a_crash_that_ucx_reports_does_not_take_the_frames_of_another_ranks_traceback():
    crash = "[host:7:0:7] Caught signal 11 (Segmentation fault)\n 0  /usr/lib/libc.so.6(+0x42520) [0x7f00]\n"
    survivor = logged(traceback("RuntimeError: Connection closed by peer", "v1/spec_decode/eagle.py:dummy_run"))

    cause = analyze(info("Model loading took 1 GiB") + crash + survivor + WRAPPER).cause(Ending(exit_code=1))

    assert (cause.category.value, cause.values["component"]) == ("crash", "unknown")


@pytest.mark.parametrize("name", ["dflash", "aiter", "spec_decode", "flash_attn"])
def test_the_name_of_the_environment_aims_nothing(name):
    library = f"/opt/conda/envs/{name}/lib/python3.12/contextlib.py:inner"
    log = engine_failure(NO_KERNEL, library, PROFILE, EXPERTS.format("triton"))

    assert analyze(log, "--speculative-config", "{}").cause().values["component"] == "moe"


def test_pages_that_cannot_be_unified_may_be_the_drafts_or_the_cache_formats():
    log = engine_failure("AssertionError", "v1/core/kv_cache_utils.py:unify_kv_cache_spec_page_size")

    cause = analyze(log, "--speculative-config", "{}", "--kv-cache-dtype", "fp8").cause()

    assert cause.fallbacks[:2] == ("drop-speculative", "unquantized-kv-cache")


@pytest.mark.parametrize(
    ("line", "error", "frame"),
    [
        ("m --monokernel", NO_KERNEL, "models/m/nvidia/specialized_decode/layer.py:forward"),
        ("m --monokernel", "ValueError: --monokernel needs eight ranks.", "models/m/model.py:__init__"),
        ("m --kda-decode-backend fused", "ValueError: Unsupported KDA decode backend: fused", "models/m/kda.py:f"),
        ("m --enable-dbo --dbo-schedule a", "ValueError: DBO needs two ranks", "config/parallel.py:verify"),
    ],
)
def test_an_opt_in_for_speed_goes_with_the_flags_that_tune_it(line, error, frame):
    assert first_step(engine_failure(error, frame), line) == "m"


def test_a_setting_whose_name_ends_like_one_of_the_experts_is_not_theirs():
    log = engine_failure(
        "ValueError: offload_num_in_group (1) must be <= offload_group_size (0)", "config/offload.py:f"
    )

    assert first_step(log) == "stop"


def test_code_that_a_flag_chose_is_not_blamed_for_the_kernel_that_it_calls():
    log = engine_failure(NO_KERNEL, "v1/worker/ubatch_wrapper.py:_run_ubatches", EXPERTS.format("flashinfer_cutlass"))

    assert first_step(log, "m --enable-dbo") == "m --enable-dbo --moe-backend triton"


NO_LIBRARY = "ImportError: libnvrtc.so.13: cannot open shared object file: No such file or directory"
AITER = "VLLM_ROCM_USE_AITER"


@pytest.mark.parametrize(
    ("error", "frames", "expected"),
    [
        (NO_LIBRARY, ["/flashinfer/sampling.py:get_module"], "VLLM_USE_FLASHINFER_SAMPLER=0 m -tp 2"),
        (
            NO_LIBRARY,
            ["utils/deep_gemm.py:_lazy_init", "/deep_gemm/__init__.py:<module>"],
            "VLLM_USE_DEEP_GEMM=0 m -tp 2",
        ),
        (NO_LIBRARY, ["/flashinfer/__init__.py:<module>", "/flashinfer/sampling.py:<module>"], "stop"),
        (NO_LIBRARY, ["v1/attention/backends/flash_attn.py:forward"], "stop"),
        (
            "RuntimeError: CUDA driver error: system not yet initialized",
            ["distributed/device_communicators/symm_mem.py:__init__"],
            "VLLM_ALLREDUCE_USE_SYMM_MEM=0 m -tp 2",
        ),
        ("RuntimeError: CUDA driver error: system not yet initialized", ["/torch/cuda/__init__.py:_lazy_init"], "stop"),
    ],
)
def test_a_fault_of_the_machine_is_avoided_only_where_an_optional_component_met_it(error, frames, expected):
    assert first_step(engine_failure(error, *frames), "m -tp 2") == expected


@pytest.mark.parametrize(
    ("flags", "frame", "expected"),
    [
        (" --attention-backend ROCM_AITER_FA", "v1/attention/backends/rocm_aiter_fa.py:forward", f"{AITER}=1 m"),
        ("", "v1/attention/backends/rocm_aiter_fa.py:forward", f"{AITER}=0 m"),
        (" --attention-backend ROCM_AITER_FA", "model_executor/layers/layernorm.py:forward", f"{AITER}=0 m"),
    ],
)
def test_an_aiter_backend_that_was_asked_for_goes_alone(flags, frame, expected):
    log = engine_failure("OutOfResources: out of resource: shared memory", PROFILE, frame, "/aiter/ops/kernel.py:run")
    assert first_step(log, f"{AITER}=1 m{flags}", platform="rocm") == expected


@pytest.mark.parametrize(
    ("buffer", "expected"),
    [
        ("batch_prefill_tmp_v", f"VLLM_FLASHINFER_WORKSPACE_BUFFER_SIZE={2 << 30} m"),
        ("batch_prefill_kv_tile_indices", "m --attention-backend FLASH_ATTN"),
    ],
)
def test_only_an_overflow_of_the_workspace_that_can_grow_enlarges_it(buffer, expected):
    error = f"RuntimeError: Buffer overflow when allocating memory for {buffer} with size 600000000 in AlignedAllocator"
    assert first_step(engine_failure(error, PROFILE, "v1/attention/backends/flashinfer.py:build")) == expected


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [(30.5, "VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS=0 m"), (0.5, "m --gpu-memory-utilization 0.95")],
)
def test_an_estimate_for_graphs_goes_only_where_it_cannot_be_true(estimate, expected):
    log = info(f"Estimated CUDA graph memory: {estimate} GiB total") + info("Available KV cache memory: -0.25 GiB")
    assert first_step(log + engine_failure("ValueError: No available memory for the cache blocks.")) == expected


def test_the_choices_of_a_draft_or_an_indexer_are_not_taken_for_the_main_models():
    later = info("""  attention | 4 | DEEPSEEK_V32_INDEXER | indexer
Using FLASH_ATTN attention backend out of potential backends: ['FLASH_ATTN']
Using TRITON Unquantized MoE backend out of potential backends: ['TRITON']""")
    values = analyze(later.splitlines(keepends=True)[0] + TABLE + later + engine_failure(NO_KERNEL)).cause().values

    assert (values["attention_backend"], values["moe_choice"]) == ("TRITON_ATTN", "MarlinExperts")


def test_speculation_goes_first_where_no_backend_has_what_it_demands():
    error = "ValueError: No valid attention backend found for cuda with head_size=64, use_non_causal=True."
    assert first_step(engine_failure(error), "m --speculative-config {}") == "m"


def test_names_that_would_have_been_right_are_no_suspects():
    error = "ValueError: Unsupported backend for FusedMoE: EMULATION. Expected TRTLLM, Triton, AITER, or XPU backend."
    assert first_step(engine_failure(error), f"{AITER}=1 m --moe-backend emulation", platform="rocm") == f"{AITER}=1 m"


@pytest.mark.parametrize(
    ("error", "frames", "expected"),
    [
        (NO_KERNEL, ["distributed/device_communicators/pynccl.py:__init__"], "stop"),
        (
            "ImportError: cannot import name 'key' from 'triton.compiler'",
            ["/torch/_inductor/a.py:f"],
            "--enforce-eager",
        ),
        ("ImportError: cannot import name 'key' from 'triton.compiler'", ["v1/sample/a.py:f"], "stop"),
        ("AttributeError: '_OpNamespace' '_rocm_C' object has no attribute 'paged_attention'", [], "TRITON_ATTN"),
    ],
)
def test_a_fault_of_the_build_gets_a_step_only_where_other_code_can_stand_in(error, frames, expected):
    assert first_step(engine_failure(error, *frames), "m -tp 2", platform="rocm").endswith(expected)


def test_speculation_comes_back_when_it_is_the_main_model_that_has_no_pipeline():
    log = engine_failure("NotImplementedError: Pipeline parallelism is not supported for this model.")
    causes = [analyze(log, "--spec-method", "ngram").cause(), analyze(log).cause()]
    steps = launches("m -pp 2 --spec-method ngram", causes)
    assert steps == ["m -pp 2", "m --spec-method ngram --tensor-parallel-size 2"]
