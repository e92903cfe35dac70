"""What is made of vLLM's list of reasons, once it has refused every backend or kernel."""

import pytest

from tests.diagnosis.logs import analyze, engine_failure, uncaught
from tests.diagnosis.test_aim import first_step

LINEAR = "ValueError: Failed to find a kernel that can implement the WNA16 linear layer. Reasons: \n"
EXPERTS = "NotImplementedError: No MXFP4 MoE backend supports the deployment configuration. Unsupported reasons: "
ATTENTION = "ValueError: No valid attention backend found for cuda with C(a=1). Reasons: "
ELSEWHERE = "reason: kernel does not support current device"


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (
            f"{LINEAR}AKernel requires capability 90\n BKernel cannot implement due to: Size 6 is odd for BKernel.",
            "BKernel (Size 6 is odd for BKernel).",
        ),
        (f"{LINEAR}AKernel: needs x..\nBKernel: needs x..\nCKernel needs y", "AKernel (needs x); CKernel (needs y)."),
        (f"{EXPERTS}backend: A, {ELSEWHERE} cpu; backend: B, reason: needs quark. ", "B (needs quark)."),
        (f"{ATTENTION}{{A: [sparse not supported, no x], B: [no x, no y]}}.", "B (no x, no y)."),
        (f"{EXPERTS}backend: A, {ELSEWHERE} cpu", ""),
        (f"{LINEAR}AKernel: {'x' * 145} some-secret-key-123456", f"AKernel ({'x' * 145} [...])."),
        (LINEAR, ""),
    ],
)
def test_the_advice_has_the_reasons_that_are_not_about_other_hardware(error, told):
    advice = analyze(engine_failure(error)).cause().advice
    assert advice.startswith("vLLM has tried them all")
    assert advice.partition("worth a look: ")[2] == told


CHOSEN = (
    "ValueError: Selected backend AttentionBackendEnum.FLEX_ATTENTION is not valid for this configuration. Reason: "
)
SIZE, CACHE, SPLIT = (f"{name} not supported" for name in ("block_size", "kv_cache_dtype", "DCP"))


@pytest.mark.parametrize(
    ("error", "flags", "kept"),
    [
        (f"{CHOSEN}['MLA not supported', 'PCP not supported']", "-pcp 2 --attention-backend FLEX_ATTENTION", "-pcp 2"),
        (f"{CHOSEN}['PCP not supported']", "-pcp 2 --attention-backend X", "--attention-backend X"),
        (
            f"{ATTENTION}{{A: [{CACHE}, {SIZE}], B: [{CACHE}]}}.",
            "--kv-cache-dtype fp8 --block-size 16",
            "--block-size 16",
        ),
        (
            f"{ATTENTION}{{A: [{SIZE}], B: [{CACHE}]}}.",
            "--kv-cache-dtype fp8 --block-size 16",
            "--kv-cache-dtype fp8",
        ),
        (f"{ATTENTION}{{A: [{SIZE}, {SPLIT}], B: [{SPLIT}]}}.", "-dcp 2 --block-size 16", "--block-size 16"),
        (f"{ATTENTION}{{A: [{SIZE}, {SPLIT}], B: [no x]}}.", "-dcp 2 --block-size 16", "-dcp 2"),
        (f"{ATTENTION}{{A: [MLA not supported, {SIZE}], B: [no x]}}.", "--block-size 16", None),
        (f"{ATTENTION}{{A: [dtype not supported, {SIZE}]}}.", "--dtype float32 --block-size 8", "--dtype float32"),
        (f"{ATTENTION}{{A: [{SIZE}], B: [no", "-dcp 2 --block-size 16", "-dcp 2"),
    ],
)
def test_a_setting_goes_only_where_that_brings_a_backend_within_reach(error, flags, kept):
    assert first_step(engine_failure(error), f"m {flags}") == (f"m {kept}" if kept else "stop")


@pytest.mark.parametrize(
    "error",
    [
        "ValidationError: 1 validation error for VllmConfig\n  Value error, A connector only supports MoE models.",
        "ValidationError: 1 validation error for ParallelConfig\n  Value error, num_redundant_experts needs more.",
        "ValueError: MoE SP requires PP=1",
        "ValueError: cudagraph_capture_sizes and compilation_config.cudagraph_capture_sizes are mutually exclusive",
    ],
)
def test_a_refusal_of_the_settings_is_not_put_down_to_a_kernel(error):
    log = uncaught(error, "engine/arg_utils.py:create_engine_config")
    assert (analyze(log).cause().id, first_step(log)) == ("invalid-setting", "stop")
