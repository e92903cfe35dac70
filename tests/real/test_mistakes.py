"""Mistakes in a command or a model's folder, whose errors in vLLM point somewhere else."""

import json
import subprocess
from pathlib import Path

import pytest

from examples.demo.demo import CHECKPOINT
from tests.real.rig import HEALTHY, needs

pytestmark = [pytest.mark.thorough, needs("0.32", "such messages")]

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 269060552\n"
PLUGIN = "--enable-auto-tool-choice --tool-call-parser own --tool-parser-plugin {folder}/plugin.py"
EVENTS = {"enable_kv_cache_events": True, "publisher": "zmq", "endpoint": "127.0.0.1:5557"}


def verdict_of(rig, *words):
    run = rig.serve(*words, options=["--preflight", "off"])
    assert run.exit_status() == 78
    return run.stderr.rpartition("gave up after 1 attempt")[2]


@pytest.mark.parametrize(
    ("flags", "id", "says"),
    [
        (["--download-dir", "{folder}/plugin.py/models"], "folder-blocked", "plugin.py"),
        (PLUGIN.split(), "parser-plugin-failed", "No module named 'absent_library'"),
        (["--kv-events-config", json.dumps(EVENTS)], "events-endpoint-invalid", "127.0.0.1:5557"),
        (["--worker-extension-cls", "absent_library.Extension"], "package-missing", "--worker-extension-cls"),
        (["--lora-modules", "own={folder}"], "lora-not-enabled", "--enable-lora"),
        (["--uds", "{folder}/absent/socket"], "listening-refused", "--uds"),
        (["--ssl-certfile", "{folder}/plugin.py"], "certificate-unusable", "SSLError"),
        (["--distributed-executor-backend", "external_launcher"], "launcher-variable-missing", "RANK"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_wrong_flag_is_named(rig, flags, id, says):
    (rig.folder / "plugin.py").write_text("import absent_library\n")

    verdict = verdict_of(rig, *HEALTHY, *(word.replace("{folder}", str(rig.folder)) for word in flags))

    assert f"[{id}]" in verdict
    assert says in verdict


@pytest.mark.parametrize(
    ("flag", "value", "says"),
    [
        ("--chat-template", "{{ messages }", "answers 400: unexpected '}'"),
        ("--reasoning-parser", "openai_gptoss", "answers 501"),
    ],
    ids=["template", "parser"],
)
def test_a_flag_that_vllm_starts_with_and_then_fails_requests_on_is_named(rig, flag, value, says):
    run = rig.serve(*HEALTHY, flag, value, options=["--log-format", "json"])

    run.until(lambda: '"event": "ready"' in run.stderr)

    assert says in next(line for line in run.stderr.splitlines() if f"with {flag} it refuses" in line)
    assert rig.complete()


@pytest.mark.parametrize(
    ("file", "id"), [("pytorch_model.bin", "weights-damaged"), ("tokenizer.json", "tokenizer-damaged")]
)
def test_a_pointer_from_a_clone_without_lfs_is_named(rig, file, id):
    model = rig.folder / "model"
    download = [Path(rig.vllm).with_name("hf"), "download", *CHECKPOINT, "--include", "*.json", "--local-dir", model]
    subprocess.run(download, env=rig.env, check=True)
    (model / file).write_text(LFS_POINTER)

    verdict = verdict_of(rig, str(model), *HEALTHY[len(CHECKPOINT) :])

    assert f"[{id}]" in verdict
    assert "git lfs pull" in verdict
