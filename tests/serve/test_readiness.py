"""Ready means that a real request was answered."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import fetch

MISSING = "ModuleNotFoundError: No module named 'some_kernels'"
MISMATCH = "AttributeError: '_OpNamespace' '_C' object has no attribute 'some_kernel'"
IN_THE_API_SERVER = [
    "ERROR:    Exception in ASGI application",
    "Traceback (most recent call last):",
    '  File "/opt/venv/lib/python3.12/site-packages/starlette/routing.py", line 1, in handle',
    "    await self.app(scope, receive, send)",
    MISSING,
]
IN_THE_ENGINE = [
    f"(EngineCore pid=7) ERROR 01-01 00:00:00 [core.py:1] {line}"
    for line in (
        "EngineCore encountered a fatal error.",
        "Traceback (most recent call last):",
        '  File "/opt/venv/lib/python3.12/site-packages/vllm/v1/worker/cpu_worker.py", line 1, in execute_model',
        "    import some_kernels",
        MISSING,
    )
]


@pytest.mark.parametrize(
    ("scene", "lines", "status", "cause"),
    [
        ({"completion_status": 500}, IN_THE_API_SERVER, 78, "package-missing"),
        ({"dies_on_request": True}, IN_THE_ENGINE, 78, "package-missing"),
        (
            {"dies_on_request": True},
            [line.replace(MISSING, MISMATCH) for line in IN_THE_ENGINE],
            78,
            "operator-missing",
        ),
        ({"completion_status": 500}, [], 75, "requests-fail"),
    ],
    ids=["api-server", "engine", "other-kernels", "silent"],
)
def test_a_server_that_fails_every_request_has_failed_to_start(stage, scene, lines, status, cause):
    stage.play({**scene, "on_request": "".join(f"{line}\n" for line in lines)})
    run = stage.serve(options=["--max-attempts", "1", "--log-format", "json"])
    assert run.exit_status() == status
    assert f'"{cause}"' in run.stderr.splitlines()[-1]
    assert '"event": "ready"' not in run.stderr
    assert stage.leftovers() == []


def test_a_relaunch_that_a_request_crashes_is_one_more_crash(stage):
    stage.play({"launches": [2], "dies_on_request": True})
    run = stage.serve()
    run.ready()
    stage.signal("top", signal.SIGKILL)
    run.ready(attempt=3)
    assert run.metric("vlaunch_restarts_total", reason="crash") == 2


def test_an_observer_says_so_and_kills_nothing(stage):
    stage.play({"completion_status": 500})
    run = stage.serve(options=["--observe"])
    run.until(lambda: run.metric("vlaunch_failures_total", signature="requests-fail"))
    assert (run.probe("/readyz"), fetch(stage.port, "/health")[0]) == (503, 200)


@pytest.mark.parametrize(
    ("status", "extra", "options"),
    [(403, [], []), (503, [], []), (500, ["--skip-tokenizer-init"], []), (500, [], ["--hang-timeout", "0"])],
)
def test_a_request_that_we_cannot_or_may_not_make_is_skipped(stage, status, extra, options):
    stage.play({"completion_status": status})
    stage.serve(*extra, options=options).ready(attempt=1)
    assert stage.requests.count("/v1/completions") == (0 if options else 1)


PARSER = ["--reasoning-parser", "qwen3"]


@pytest.mark.parametrize(
    ("flag", "value", "reason"),
    [("--chat-template", "{{ messages }", "not this way"), (*PARSER, "模板错误" * 100)],
    ids=["template", "no-spaces"],
)
def test_a_flag_that_fails_the_clients_chats_is_named_and_the_server_stays(stage, flag, value, reason):
    stage.play({"chat": reason})
    run = stage.serve(flag, value, "--api-key", "hush-hush-hush")
    run.ready(attempt=1)
    run.until(lambda: f"with {flag} it refuses a plain chat" in " ".join(run.stderr.split()))
    assert reason[:12] in " ".join(run.stderr.split())
    assert "hush-hush-hush" not in run.stderr


@pytest.mark.parametrize(
    ("scene", "words", "chats"),
    [
        ({"chat": "no template"}, ["--generation-config", "vllm"], 0),
        ({"chat": "no tokenizer"}, [*PARSER, "--skip-tokenizer-init"], 0),
        ({"no_route": (200, {"choices": []})}, PARSER, 1),
        ({"no_route": (401, {})}, PARSER, 1),
        ({"embedding": True, "chat": "it only embeds"}, ["--chat-template", "{{ messages }}"], 1),
        ({"chat": "waits"}, PARSER, 1),
    ],
    ids=["base-model", "special", "sound", "login", "no-chat", "busy"],
)
def test_no_flag_is_blamed_without_a_refusal_of_what_it_shapes(stage, scene, words, chats):
    stage.play(scene)
    run = stage.serve(*words, options=["--log-format", "json"])
    run.until(lambda: '"event": "ready"' in run.stderr)
    assert "refuses a plain chat" not in run.stderr
    assert stage.requests.count("/v1/chat/completions") == chats


def test_a_long_refusal_is_not_cut_inside_a_secret(stage):
    stage.play({"chat": f"bad: {'x' * 280}=hush-hush-hush-hush-hush"})
    run = stage.serve(*PARSER, "--api-key", "hush-hush-hush-hush-hush", options=["--log-format", "json"])
    run.until(lambda: "refuses a plain chat" in run.stderr)
    assert "hush" not in run.stderr


def test_a_server_that_is_only_observed_gets_no_chat(stage):
    stage.play({"chat": "dies"})
    stage.serve(*PARSER, options=["--observe"]).ready(attempt=1)
    assert "/v1/chat/completions" not in stage.requests


def test_a_chat_that_ends_the_engine_is_a_failed_start(stage):
    stage.play({"chat": "dies"})
    run = stage.serve(*PARSER, options=["--log-format", "json", "--max-attempts", "1"])
    assert run.exit_status() != 0
    assert '"event": "ready"' not in run.stderr
    assert "refuses a plain chat" not in run.stderr


def test_a_sleeping_engine_gets_no_request(stage):
    (stage.folder / "asleep").touch()
    stage.serve().ready(attempt=1)
    assert "/v1/completions" not in stage.requests


def test_it_is_not_ready_while_our_request_waits_unless_clients_are_served(stage):
    (stage.folder / "hold").touch()
    run = stage.serve()
    run.until(lambda: "/v1/completions" in stage.requests)
    assert run.probe("/readyz") == 503
    with ThreadPoolExecutor() as pool:
        pool.submit(fetch, stage.port, "/v1/completions", {"prompt": "x"})
        run.ready(attempt=1)
        (stage.folder / "hold").unlink()


def test_a_first_request_that_hangs_is_a_hang(stage):
    (stage.folder / "stuck").touch()
    run = stage.serve(options=["--hang-timeout", "1.5", "--max-attempts", "1"])
    assert run.exit_status() == 75
    assert "[stalled]" in run.stderr
