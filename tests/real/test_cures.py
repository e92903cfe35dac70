"""Fallbacks that the demo does not show, each against the real vLLM's own refusal."""

import json
import struct

import pytest

from tests.gpu import models
from tests.harness import fetch, free_port
from tests.real.rig import HEALTHY, needs

_HIDDEN, _RANK = 576, 24


def write_adapter(folder):
    """One that changes nothing: its weights are all zero."""
    folder.mkdir()
    config = {"r": _RANK, "lora_alpha": _RANK, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    size, shapes = _HIDDEN * _RANK * 4, {"A": [_RANK, _HIDDEN], "B": [_HIDDEN, _RANK]}
    tensors = {
        f"base_model.model.model.layers.0.self_attn.q_proj.lora_{half}.weight": {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [index * size, (index + 1) * size],
        }
        for index, (half, shape) in enumerate(shapes.items())
    }
    header = json.dumps(tensors).encode()
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(2 * size))
    return folder


@pytest.mark.thorough
@needs("0.17", "--moe-backend")
def test_old_values_an_unknown_backend_and_a_small_lora_rank(rig):
    old = ["--limit-mm-per-prompt", "image=2", "--compilation-config", "0", "--moe-backend", "gone"]
    lora = ["--enable-lora", "--lora-modules", f"zero={write_adapter(rig.folder / 'adapter')}"]
    run = rig.serve(*HEALTHY, *old, *lora, options=["--preflight", "off"])

    status = run.ready(attempt=5)

    assert [item["id"] for item in status["fallbacks"]] == [
        *["translate-old-value"] * 2,
        "drop-rejected-setting",
        "larger-lora-rank",
    ]
    assert "Paris" in rig.complete()


@pytest.mark.thorough
@needs("0.32", "such keys and loaders")
def test_removed_keys_and_speed_ups_that_are_not_installed(rig):
    old = ["-cc.use_cudagraph", "false", "-ac.use_cudnn_prefill", "true"]
    absent = ["--distributed-executor-backend", "ray", "--load-format", "runai_streamer"]
    run = rig.serve(*HEALTHY, *old, *absent, options=["--preflight", "off"])

    status = run.ready(attempt=5)

    assert [item["id"] for item in status["fallbacks"]] == [
        *["translate-old-value"] * 2,
        "without-ray",
        "default-loader",
    ]
    assert "Paris" in rig.complete()


@pytest.mark.thorough
@needs("0.32", "--mamba-cache-mode")
def test_a_tuning_flag_that_breaks_the_first_request(rig):
    run = rig.serve(*HEALTHY, "--mamba-cache-mode", "align")

    (fallback,) = run.ready()["fallbacks"]

    assert [change["name"] for change in fallback["changes"]] == ["--mamba-cache-mode"]
    assert "Paris" in rig.complete()


def hybrid_model(folder):
    """Made-up weights with Mamba layers, beside the demo's tokenizer."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(models.config("hybrid", vocab_size=49152)))
    return [
        str(folder),
        *HEALTHY[1:],
        "--load-format",
        "dummy",
        "--tokenizer",
        HEALTHY[0],
        "--kv-cache-memory-bytes",
        "300M",
    ]


@pytest.mark.thorough
@needs("0.32", "Mamba layers on a CPU")
def test_a_hybrid_model_keeps_its_speculation_without_triton(rig):
    speculation = json.dumps({"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3})
    run = rig.serve(*hybrid_model(rig.folder / "model"), "--dtype", "bfloat16", "-sc", speculation)

    assert [item["id"] for item in run.ready(attempt=2)["fallbacks"]] == ["disable-prefix-caching"]


@pytest.mark.thorough
@needs("0.32", "Mamba layers on a CPU")
def test_a_number_type_that_fails_the_first_request_is_changed_without_a_restart(rig):
    run = rig.serve(*hybrid_model(rig.folder / "model"), "--dtype", "float32")

    status = run.ready(attempt=2)

    assert ([item["id"] for item in status["fallbacks"]], status["attempt"]) == (["other-dtype"], 2)


@pytest.mark.thorough
def test_a_cached_model_is_served_under_its_name_while_the_hub_is_down(rig):
    down = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
    run = rig.serve(*HEALTHY, env=down)

    status = run.ready(attempt=2)

    assert [item["id"] for item in status["fallbacks"]] == ["cached-model"]
    assert json.loads(fetch(rig.port, "/v1/models")[1])["data"][0]["id"] == HEALTHY[0]
    assert f'model_name="{HEALTHY[0]}"' in fetch(rig.port, "/metrics")[1]
    assert "Paris" in rig.complete()


@pytest.mark.thorough
@needs("0.17", "such sockets and metrics")
def test_folders_that_do_not_suit_its_sockets_and_metrics(rig):
    (deep := rig.folder / ("deep" * 20)).mkdir()
    run = rig.serve(*HEALTHY, env={"VLLM_RPC_BASE_PATH": str(deep), "PROMETHEUS_MULTIPROC_DIR": str(deep / "gone")})

    status = run.ready(attempt=3)

    assert [item["id"] for item in status["fallbacks"]] == ["other-socket-folder", "unset-variable"]
    assert "Paris" in rig.complete()


@pytest.mark.thorough
@needs("0.32", "such flags and variables")
def test_speculation_comes_back_once_the_main_model_fails_the_same_check(rig):
    words = ["--enable-expert-parallel", "--spec-method", "ngram", "--spec-tokens", "2"]
    run = rig.serve(*HEALTHY, *words, options=["--preflight", "off"], env={"VLLM_USE_FASTOKENS": "1"})

    status = run.ready(attempt=4)

    assert sorted(item["id"] for item in status["fallbacks"]) == ["disable-expert-parallel", "follow-advice"]
    assert "Paris" in rig.complete()


@pytest.mark.thorough
@needs("0.32", "such flags")
@pytest.mark.parametrize(("preflight", "attempt"), [("on", 1), ("off", 3)])
def test_settings_that_one_rank_cannot_have_go_with_or_without_preflight(rig, preflight, attempt):
    run = rig.serve(*HEALTHY, "-dcp", "2", "--enable-eplb", options=["--preflight", preflight])

    status = run.ready(attempt=attempt)

    assert [item["id"] for item in status["fallbacks"]] == ["drop-rejected-setting"] * 2
    assert "Paris" in rig.complete()
