"""From the figures in a log to one memory step that is large enough, and no larger."""

from dataclasses import replace

import pytest

import vlaunch
from tests.diagnosis.logs import analyze, engine_failure, info
from tests.planner.builders import Target, launches, on
from vlaunch._facts.host import Hardware
from vlaunch._facts.model import ModelFacts

GIB = 1 << 30
SHARE = "m --gpu-memory-utilization"
CARD, CPU = on("0.32.0", device_memory=80 * GIB), on("0.32.0", "cpu")
NO_BLOCKS = engine_failure("ValueError: No available memory for the cache blocks.")
MAMBA = engine_failure("ValueError: max_num_seqs (1000) exceeds available Mamba cache blocks (400).")
OUT = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 4.00 GiB. GPU 0 has a total capacity of 80.00 GiB"
WARM_UP = f"RuntimeError: CUDA out of memory occurred when warming up sampler. {OUT}"


def left(gib):
    return info(f"Available KV cache memory: {gib} GiB")


def short(needed, available, fit):
    return engine_failure(
        f"ValueError: To serve at least one request with the model's max seq len (32768), ({needed} GiB KV cache is "
        f"needed, which is larger than the available KV cache memory ({available} GiB). Based on the available "
        f"memory, the estimated maximum model length is {fit}."
    )


def on_a_node(free, cache, share):
    return engine_failure(
        f"ValueError: Available memory on node 0 ({free}/40.0 GiB) on kv cache allocation is less than requested "
        f"memory for kv ({cache}/{share} GiB)."
    )


def after(logs, line, target, pin=None):
    causes = [analyze(log).cause() for log in logs]
    return launches(line, causes, target=Target(target.facts, {"pins": tuple(pin.split())} if pin else {}))


@pytest.mark.parametrize(
    ("log", "pin", "expected"),
    [
        (short(16, 10, 20480), None, f"{SHARE} 0.5 --max-model-len 20480"),
        (short(16, 10, 20480), "max-model-len", f"{SHARE} 0.59"),
        (left(4) + MAMBA, None, f"{SHARE} 0.5 --max-num-seqs 400"),
        (left(4) + MAMBA, "max-num-seqs", f"{SHARE} 0.59"),
        (left(-4) + NO_BLOCKS, None, f"{SHARE} 0.75"),
        (left(-24) + NO_BLOCKS, None, f"{SHARE} 0.95"),
        (engine_failure(OUT, "v1/worker/gpu_worker.py:compile_or_warm_up_model"), None, f"{SHARE} 0.41"),
        (engine_failure(WARM_UP), "max-num-seqs", f"{SHARE} 0.41"),
        (
            engine_failure(
                "ValueError: Free memory on device (30.0/80.0 GiB) on startup is less than desired GPU memory "
                "utilization (0.5, 40.0 GiB)."
            ),
            None,
            f"{SHARE} 0.35",
        ),
    ],
)
def test_one_step_on_a_gpu(log, pin, expected):
    assert after([log], f"{SHARE} 0.5", CARD, pin) == [expected]


def test_a_cpus_share_is_lowered_to_what_is_free_and_what_the_worker_holds():
    assert after([on_a_node(free=6, cache=12, share=32)], f"{SHARE} 0.8", CPU) == [f"{SHARE} 0.63"]


def test_a_cpus_cache_of_a_given_size_shrinks_even_where_the_log_hides_the_variable(tmp_path):
    (log := tmp_path / "vllm.log").write_text(
        "ValueError: Available memory on node 0 (5.0/8.0 GiB) on kv cache allocation is less than requested memory for "
        "kv (12.0 GiB). Decrease --kv-cache-memory-bytes, VLLM_CPU_KVCACHE_SPACE, or reduce CPU memory\n"
    )
    assert [(change.name, change.to) for change in vlaunch.diagnose(log).next.changes] == [
        ("VLLM_CPU_KVCACHE_SPACE", "4")
    ]


def test_a_cpus_share_is_raised_when_the_weights_use_it_up():
    assert after([on_a_node(free=22, cache=-2, share=8)], f"{SHARE} 0.2", CPU) == [f"{SHARE} 0.52"]


@pytest.mark.parametrize(
    ("pin", "expected"),
    [
        (None, "VLLM_CPU_KVCACHE_SPACE=1 m --max-model-len 9344"),
        ("max-model-len", "VLLM_CPU_KVCACHE_SPACE=4 m"),
        ("max-model-len VLLM_CPU_KVCACHE_SPACE", "stop"),
    ],
)
def test_a_cpus_cache_grows_only_where_the_context_must_stay(pin, expected):
    facts = replace(CPU.facts, hardware=Hardware(memory_available=16 * GIB), model=ModelFacts(weight_bytes=GIB))
    assert after([short(3.5, 1, 9344)], "VLLM_CPU_KVCACHE_SPACE=1 m", Target(facts, {}), pin) == [expected]


@pytest.mark.parametrize(("room", "kept"), [(-2, ""), (-1, " --gpu-memory-utilization 0.95")])
def test_a_lever_stays_only_if_it_left_more_room(room, kept):
    tried = after([left(-2) + NO_BLOCKS, left(room) + NO_BLOCKS], "m", CARD)
    assert tried == [f"{SHARE} 0.95", f"m{kept} --max-num-batched-tokens 1024"]


def out_with(free):
    return engine_failure(f"{OUT} of which {free} GiB is free.", "v1/worker/gpu_worker.py:compile_or_warm_up_model")


def test_levers_that_freed_nothing_are_left_out_when_the_rest_are_tried_together():
    tried = after([out_with(free) for free in (0.5, 3, 0.5, 2, 0.52)], f"{SHARE} 0.9", CARD)
    assert tried == [
        f"{SHARE} 0.81",
        f"{SHARE} 0.9 --max-num-batched-tokens 1024",
        f"{SHARE} 0.9 --max-num-seqs 64",
        f"{SHARE} 0.9 --enforce-eager",
        f"{SHARE} 0.81 --max-num-seqs 64",
    ]


def test_without_figures_every_lever_is_tried_together():
    (*_, last) = after([engine_failure(OUT)] * 5, f"{SHARE} 0.9", CARD)
    assert last == f"{SHARE} 0.81 --max-num-batched-tokens 1024 --max-num-seqs 64 --enforce-eager"


@pytest.mark.parametrize(
    ("error", "tensor"),
    [
        ("Weight input_size_per_partition = 192 is not divisible by weight quantization block_k = 128.", 4),
        ("Weight output_partition_size = 32 is not divisible by weight quantization block_n = 128.", 2),
        ("Weight output_partition_size = 8 is not divisible by weight quantization block_n = 128.", 1),
        ("The input_size of down's weight = 96 is not divisible by weight quantization block_k = 128.", 2),
        ("size_n = 48 is not divisible by tile_n_size = 64", 2),
        ("The input size is not aligned with the quantized weight shape.", 4),
    ],
)
def test_tensor_parallel_goes_at_once_to_the_largest_size_that_holds_whole_blocks(error, tensor):
    found = analyze(engine_failure(f"ValueError: {error}")).cause()
    assert launches("m -tp 8 -pp 1 -ep", [found]) == [f"m -tp {tensor} -pp {8 // tensor} -ep"]


def test_a_cpu_worker_that_quotes_its_share_has_not_been_given_the_size_of_the_cache():
    error = "Available memory on node 0 (8/16 GiB) on startup is less than desired CPU memory utilization (0.92, 14.7)."
    found = analyze(engine_failure(f"ValueError: {error}")).cause()
    assert launches("VLLM_CPU_KVCACHE_SPACE=4 m", [found], target=on("0.32", "cpu")) == [
        "VLLM_CPU_KVCACHE_SPACE=4 m --gpu-memory-utilization 0.48"
    ]
