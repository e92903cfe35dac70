"""What is made of vLLM's list of reasons, once it has refused every backend or kernel."""

import pytest

from tests.diagnosis.logs import analyze, engine_failure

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
