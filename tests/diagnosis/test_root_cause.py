"""Telling the cause from wrappers, echoes, harmless alarms and forged text."""

import json
import pickle
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.diagnosis.logs import (
    ACCESS,
    CATALOGUE,
    READY,
    WRAPPER,
    analyze,
    cause_id,
    engine_failure,
    info,
    logged,
    traceback,
    uncaught,
    worker_failure,
)
from vlaunch._diagnosis import Analyzer, Ending, transcript
from vlaunch._types.cause import Outlook, Phase

OOM = "torch.OutOfMemoryError: CUDA out of memory."
LOADING, LOADED = info("Loading model from scratch..."), info("Model loading took 14.2 GiB and 9 seconds")
NO_NUMA = logged(
    "Failed to import from vllm._C: ImportError('libnuma.so.1: cannot open shared object file')", "WARNING"
)
DIRECT_CAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
NOISE = "a library says something ordinary\n" * 5000


def crash(exception, *frames):
    return logged("EngineCore encountered a fatal error.\n" + traceback(exception, *frames))


def test_the_failing_rank_wins_over_ranks_that_miss_it_however_they_interleave():
    echo = worker_failure("RuntimeError: gloo: Connection closed by peer", "a.py:barrier", rank=0)
    real = worker_failure(OOM, "b.py:load_model", rank=1)
    log = "".join(a + b for a, b in zip(echo.splitlines(True), real.splitlines(True), strict=True))

    assert cause_id(log + WRAPPER) == "weights-too-big"


def test_the_first_real_exception_wins_over_a_known_later_one():
    log = worker_failure("ZeroDivisionError: x", "a.py:f") + worker_failure("RuntimeError: NCCL error: x", rank=1)

    assert analyze(log).cause().evidence[0].text == "ZeroDivisionError: x"


def test_a_chain_is_judged_by_its_most_exact_link():
    inner = traceback("KeyError: 'new_model'", "a.py:f")
    outer = uncaught("ValueError: Transformers does not recognize this architecture.")

    assert cause_id(inner + DIRECT_CAUSE + outer) == "architecture-unsupported"


def test_a_cause_inside_a_failed_inspection_is_found():
    inspection = "Error in inspecting model architecture 'A'\n" + traceback("RuntimeError: Error raised in subprocess:")
    log = logged(inspection + uncaught("ImportError: /x/_C.so: undefined symbol: abc"), source="registry.py:9")

    assert not analyze(log).doomed
    assert (
        cause_id(log + uncaught("ValueError: Model architectures ['A'] failed to be inspected.")) == "binary-mismatch"
    )


def test_a_warning_is_the_cause_only_of_a_failure_that_it_explains():
    assert not analyze(NO_NUMA).doomed
    assert cause_id(NO_NUMA + engine_failure("AttributeError: '_OpNamespace' '_C' object has no attribute 'x'")) == (
        "libnuma-missing"
    )
    assert cause_id(NO_NUMA + engine_failure(OOM)) == "device-out-of-memory"


def test_a_warning_explains_a_traceback_that_is_cut_off():
    assert cause_id(NO_NUMA + uncaught("", "a.py:f")) == "libnuma-missing"


def test_a_vague_failure_yields_to_the_exact_line_before_it():
    shm = "node:1:2 [0] NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a\n"

    assert cause_id(shm + worker_failure("RuntimeError: NCCL error: unhandled system error")) == "shm-too-small"


def test_an_error_that_the_start_lived_through_is_not_the_cause():
    survived = logged("Could not warm the cache\n" + traceback("OSError: Read-only file system"), source="c.py:1")

    assert cause_id(survived + LOADING) is None
    assert cause_id(survived + LOADING + LOADED + engine_failure("ZeroDivisionError: x")) == "first-run-error"


def test_an_exception_printed_after_vllms_own_shutdown_counts():
    log = info("Shutdown initiated", "core.py:5") + uncaught("KeyError: 'invalid tool call parser: x'")

    assert cause_id(log) == "parser-unknown"


@pytest.mark.parametrize(
    ("before", "id"),
    [
        (LOADING, "weights-too-big"),
        (LOADED, "profiling-out-of-memory"),
        (LOADED + "\rCapturing CUDA graphs: 3%|#  | 1/35\n", "graph-capture-out-of-memory"),
    ],
)
def test_the_phase_decides_what_out_of_memory_means(before, id):
    assert cause_id(before + engine_failure(OOM)) == id


def test_a_bare_assertion_is_quoted_with_its_source_line():
    log = engine_failure("    assert self.total_num_heads % tp_size == 0\nAssertionError", "a.py:__init__")
    cause = analyze(log).cause()

    assert (cause.id, cause.evidence[0].text) == ("heads-not-divisible", "assert self.total_num_heads % tp_size == 0")


def test_the_backend_in_use_comes_from_an_earlier_line():
    selected = info("Using FLASHINFER attention backend out of potential backends: ['FLASHINFER'].")
    cause = analyze(selected + engine_failure("IndexError: x", "v1/attention/backends/a.py:build")).cause()

    assert cause.values["attention_backend"] == "FLASHINFER"


def test_the_name_of_an_environment_is_not_taken_for_a_frame():
    log = engine_failure("IndexError: x", "/home/me/flash_attn_env/lib/site-packages/vllm/a.py:f")

    assert cause_id(log) == "unknown-exception"


def test_json_logs():
    record = {"asctime": "03-02 10:00:00", "levelname": "ERROR", "name": "vllm.v1.engine.core", "process": 7}
    failure = {**record, "message": "EngineCore failed to start.", "exc_info": traceback(OOM, "a.py:f")}
    loading = {**record, "levelname": "INFO", "message": "Loading model from scratch..."}
    analyzer = analyze(f"{json.dumps(loading)}\n{json.dumps(failure)}\n")

    assert analyzer.explained
    assert (analyzer.cause().id, analyzer.cause().evidence[0].line) == ("weights-too-big", 2)


def test_evidence_from_a_long_line_keeps_the_words_that_matter():
    text = analyze(f"RuntimeError: {'padding ' * 800}CUDA out of memory {'more ' * 9000}\n").cause().evidence[0].text

    assert text.startswith("RuntimeError: ")
    assert "CUDA out of memory" in text
    assert len(text) < 1000


@pytest.mark.parametrize(
    "alarm",
    [
        logged("Failed to load plugin x\n" + traceback("ModuleNotFoundError: No module named 'x'", "p.py:load")),
        logged(traceback(OOM, "a.py:autotune"), "WARNING"),
        "Exception in thread Thread-1:\n"
        + traceback("PermissionError: [Errno 13] Permission denied", "usage/usage_lib.py:f"),
        "Exception ignored in: <function f>\n" + traceback("TypeError: x", "a.py:remove"),
        "--- Logging error ---\nCall stack:\n  File \"/v/core.py\", line 1, in run_engine_core\nMessage: 'x %d'\n",
        'Thread 0x01 (most recent call first):\n  File "/v/core.py", line 1 in run_engine_core\n'
        + info("Loading weights took"),
        logged("Error retrieving safetensors: ConnectionError: timed out, retrying 1 of 2"),
    ],
)
def test_harmless_alarms_neither_doom_nor_explain(alarm):
    analyzer = analyze(alarm)

    assert not analyzer.doomed
    assert analyzer.cause() is None


@pytest.mark.parametrize(
    "forged",
    [
        logged(f"Error in preprocessing prompt inputs\nEngineCore failed to start.\n{OOM}", source="x.py:1"),
        "ERROR:    Exception in ASGI application\n"
        + traceback(f"ValueError: bad\n{OOM}\nSegmentation fault", "a.py:f"),
        f"(APIServer pid=1) INFO 03-02 10:00:00 [request_logger.py:1] x\r{OOM}\n",
        f"(APIServer pid=1) ERROR 03-02 10:00:00 [serving.py:1] Error with model x\r{OOM}\n",
    ],
)
def test_a_clients_text_is_never_the_cause(forged):
    analyzer = Analyzer(CATALOGUE, serving=True)
    for byte in forged.encode():
        analyzer.feed(bytes([byte]))

    assert analyzer.cause() is None
    assert analyzer.cause(Ending(exit_code=0)).id == "exited"


def test_a_client_cannot_hide_a_crash_behind_a_forged_shutdown():
    assert cause_id(READY + info("Shutting down", "request_logger.py:1") + crash(OOM)) == "device-out-of-memory"


def test_a_workers_exception_wins_over_the_engines_quotation_of_it():
    frames = ("v1/worker/a.py:execute_model", "v1/attention/backends/a.py:build")
    worker = logged("WorkerProc hit an exception.\n" + traceback("IndexError: x", *frames), source="executor.py:1")

    assert (
        cause_id(READY + worker + crash("RuntimeError: Worker failed with error 'x', please check"))
        == "attention-error"
    )


@pytest.mark.parametrize("consequence", ["KeyError: 'cmpl-1-0'", "TimeoutError: RPC call to sample_tokens timed out."])
@pytest.mark.parametrize(("function", "is_blamed"), [("execute_model", True), ("add_lora", False)])
def test_a_workers_failed_step_wins_over_what_the_engine_trips_on_next(consequence, function, is_blamed):
    frames = (f"v1/worker/a.py:{function}", "v1/attention/backends/a.py:build")
    worker = logged("WorkerProc hit an exception.\n" + traceback("IndexError: x", *frames), source="executor.py:1")

    cause = analyze(READY + worker + crash(consequence)).cause()

    assert cause.evidence[0].text == ("IndexError: x" if is_blamed else consequence)


def test_an_engine_that_a_requested_stop_ends_first_is_no_failure():
    died = READY + logged("Engine core proc EngineCore_DP0 died unexpectedly, shutting down client.")

    assert cause_id(died + info("Shutting down FastAPI HTTP server.", "launcher.py:9")) is None
    assert cause_id(died + "INFO:     Shutting down\n") == "engine-died"


def test_an_old_error_does_not_explain_a_later_death():
    old = logged("WorkerProc hit an exception.\n" + traceback(OOM, "v1/worker/a.py:add_lora"))

    assert cause_id(READY + old + ACCESS * 20) is None
    assert cause_id(READY + old + ACCESS * 500 + crash("RuntimeError: cancelled")) == "engine-died"


@pytest.mark.parametrize(
    ("exception", "outlook"),
    [
        ("IndexError: x", Outlook.MAY_PASS),
        ("OSError: No space left on device", Outlook.MAY_PASS),
        (OOM, Outlook.REPEATS),
    ],
)
def test_a_server_that_has_served_is_restarted_unless_there_is_a_cure(exception, outlook):
    assert analyze(READY + crash(exception, "v1/attention/backends/a.py:f")).cause().outlook is outlook


@pytest.mark.parametrize(
    ("log", "ending", "id"),
    [
        ("", Ending(exit_code=0), "exited"),
        (LOADING, Ending(-signal.SIGKILL, oom_killed=True), "oom-killed"),
        (LOADING, Ending(-signal.SIGKILL), "killed"),
        (LOADING, Ending(exit_code=139), "segmentation-fault"),
        (LOADING, Ending(exit_code=-4), "illegal-instruction"),
        (LOADING, Ending(-(signal.SIGRTMIN + 1)), "killed"),
        (WRAPPER, Ending(exit_code=1), "engine-died"),
        (WRAPPER, Ending(exit_code=1, oom_killed=True), "oom-killed"),
        (LOADING + "Killed\n", Ending(exit_code=1), "killed-while-starting"),
        (LOADING + "Killed\n", Ending(exit_code=1, oom_killed=False), "killed"),
        (engine_failure(OOM), Ending(-signal.SIGKILL), "device-out-of-memory"),
        (engine_failure(OOM), Ending(stalled_seconds=600), "device-out-of-memory"),
        (LOADING, Ending(stalled_seconds=600), "stalled"),
    ],
)
def test_endings(log, ending, id):
    assert analyze(log).cause(ending).id == id


def test_a_stall_says_where_and_offers_what_fits_there():
    cause = analyze(LOADED + "\rCapturing CUDA graphs: 0%|\rCapturing CUDA graphs: 3%|").cause(
        Ending(stalled_seconds=90)
    )

    assert (cause.phase, cause.outlook) == (Phase.CAPTURING, Outlook.MAY_PASS)
    assert "piecewise-graphs" in cause.fallbacks
    assert cause.evidence[0].text == "no progress for 90 s"


def test_asking_for_the_cause_does_not_break_a_line_in_two():
    analyzer = analyze("RuntimeError: CUDA out of")
    assert analyzer.cause().id == "unknown-exception"
    analyzer.feed(b" memory\n")
    assert analyzer.cause().id == "device-out-of-memory"


def test_lines_can_be_renumbered():
    analyzer = analyze(ACCESS)
    analyzer.at_line(70)
    analyzer.feed(f"{ACCESS}{OOM}\n".encode())

    assert analyzer.cause().evidence[0].line == 71


def test_phases_and_failures_are_seen_through_a_flood():
    analyzer = analyze(NOISE + LOADING + NOISE + engine_failure(OOM) + NOISE)

    assert (analyzer.cause().id, analyzer.cause().evidence[0].line) == ("weights-too-big", 10004)
    assert cause_id(NOISE + "Segmentation fault\n") == "segmentation-fault"


@pytest.mark.parametrize(
    ("failure", "after"), [(engine_failure(OOM), 10_000), (uncaught(OOM), 0)], ids=["middle", "end"]
)
def test_a_storm_of_tracebacks_is_skimmed_and_its_failure_found(monkeypatch, failure, after):
    read, parse = [], transcript.parse_records
    monkeypatch.setattr(transcript, "_STORM_EXCEPTIONS", 100)
    monkeypatch.setattr(transcript, "parse_records", lambda number, line: read.append(number) or parse(number, line))
    noise = traceback("ValueError: bad", "a.py:f")
    head = noise * 10_000 + LOADING + noise * 1000 + failure
    cause = analyze(head + noise * after).cause()

    assert (cause.id, cause.evidence[0].line) == ("weights-too-big", head.count("\n"))
    assert len(read) < 4000


def test_memory_is_bounded_under_endless_distinct_errors():
    def held_after(count):
        errors = (logged(traceback(f"KeyError: {n}") + DIRECT_CAUSE, process=f"W pid={n}") for n in range(count))
        chain = (traceback("KeyError: again") + DIRECT_CAUSE) * count
        analyzer = analyze(engine_failure(OOM) + "".join(errors) + chain)
        assert analyzer.cause().id == "device-out-of-memory"
        return len(pickle.dumps(analyzer))

    assert held_after(2000) < held_after(600) * 1.05


PIECES = (WRAPPER + READY + LOADING + NO_NUMA + DIRECT_CAUSE + engine_failure(OOM, "a.py:f")).splitlines(True)
PIECES += [
    "ValidationError: 1 validation error\n",
    "  Value error, x\n",
    "assert x\n",
    "AssertionError\n",
    '{"message": "a"}\n',
]


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=20), st.sampled_from([1, 2]))))
def test_any_output_gets_an_answer(chunks):
    analyzer = Analyzer(CATALOGUE)
    for data, stream in chunks:
        analyzer.feed(data, stream)

    assert analyzer.doomed or not analyzer.explained
    assert 1 <= len(analyzer.cause(Ending(exit_code=1)).evidence) <= 3


def test_an_uncaught_native_exception_is_quoted_with_its_message():
    thrown = "terminate called after throwing an instance of 'std::runtime_error'\n  what():  the tile is odd\n"

    cause = analyze(READY + thrown).cause(Ending(exit_code=1))

    assert "what():  the tile is odd" in [item.text for item in cause.evidence]


PROBE = 'INFO:     127.0.0.1:5000 - "GET /health HTTP/1.1" 200 OK\n'
WAITING = info("No available shared memory broadcast block found in 60 seconds.", "shm_broadcast.py:1")
HUNG = Ending(stalled_seconds=1200)


def failed_step(error):
    text = "WorkerProc hit an exception.\n" + traceback(error, "v1/worker/a.py:execute_model")
    return logged(text, process="Worker_TP1 pid=31", source="executor.py:1")


@pytest.mark.parametrize(
    ("sequel", "ending", "expected"),
    [
        (PROBE * 600, HUNG, "device-out-of-memory"),
        (PROBE * 600 + crash("TimeoutError: RPC call to sample_tokens timed out."), None, "device-out-of-memory"),
        (PROBE * 600 + WAITING, None, "device-out-of-memory"),
        (ACCESS * 600, None, None),
        (ACCESS * 600, Ending(exit_code=-signal.SIGKILL), "killed"),
        (ACCESS * 600 + crash("RuntimeError: CUDA error: an illegal memory access"), None, "gpu-kernel-fault"),
        (ACCESS * 600 + failed_step("RuntimeError: CUDA error: misaligned address"), HUNG, "gpu-kernel-fault"),
        (PROBE * 600 + failed_step("RuntimeError: NCCL communicator was aborted"), HUNG, "device-out-of-memory"),
        (PROBE * 600 + failed_step("RuntimeError: Connection closed by peer"), HUNG, "device-out-of-memory"),
        (ACCESS * 5000, HUNG, "stalled"),
    ],
    ids=[
        "hung",
        "timed-out",
        "still-waiting",
        "went-on",
        "killed-later",
        "crashed-later",
        "later-step",
        "aborted",
        "closed",
        "long-ago",
    ],
)
def test_a_failed_step_explains_the_wait_for_that_rank_however_many_probes_come_between(sequel, ending, expected):
    cause = analyze(READY + failed_step(OOM) + sequel).cause(ending)

    assert (cause and cause.id) == expected


THROW = "terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: an illegal memory access\n"


@pytest.mark.parametrize(
    "sequel", ["Ignoring this choice: CUDA out of memory.\n", THROW * 1100 + "cut o"], ids=["harmless", "endless"]
)
def test_a_native_exception_ends_with_its_message(sequel):
    cause = analyze(info("Model loading took 1 GiB") + THROW + sequel).cause(Ending(exit_code=1))

    assert cause.id == "kernel-fault-at-start"


def test_endless_refusals_of_json_do_not_nest():
    refusal = "vllm: error: argument -cc: 1 validation error for CompilationConfig\n"

    assert analyze(refusal * 1100 + "cut o").cause(Ending(exit_code=2)).category.value == "arguments"


@pytest.mark.parametrize("error", ["_queue.Empty", "StopIteration", "vllm.pool._Unverified: odd", "zmq.error.Again"])
def test_an_exception_needs_neither_a_usual_name_nor_a_message(error):
    cause = analyze(engine_failure(error, "v1/engine/core.py:run_engine_core")).cause(Ending(exit_code=1))

    assert cause.evidence[0].text == error


def test_a_log_in_dynamos_format_has_its_levels_and_phases():
    start = (
        "2026-03-02T10:00:01.123Z  INFO gpu_model_runner.load_model: Model loading took 1.2 GiB\n"
        "2026-03-02T10:00:02.123Z  WARN cuda.probe: Error: CUDA out of memory in a probe\n"
    )
    failure = "2026-03-02T10:00:09.123Z ERROR core.run_engine_core: EngineCore failed to start.\n"
    failure += traceback("torch.OutOfMemoryError: CUDA out of memory.", "model_executor/models/llama.py:forward")

    assert analyze(start).cause() is None
    assert analyze(start + failure).cause().id == "profiling-out-of-memory"
