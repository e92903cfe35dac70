import json
import os
import socket

import pytest

from tests.facts.model.folders import LLAMA, QWEN_MOE, layer, write_model
from tests.preflight.machines import GIB, machine
from vlaunch._catalogue import load_catalogue
from vlaunch._cli.main import main

THREE_FAULTS = [
    *("--speculative-config", '{"method":"mtp","num_speculative_tokens":1}', "--enable-expert-parallel"),
    *("--max-model-len", "8192", "--kv-cache-memory-bytes", "16M", "--uds", "vllm.sock"),
]
SECRET = "sk-very-secret-key"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    for name in [name for name in os.environ if name.startswith(("VLLM_", "VLAUNCH_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model")

    def run(*words, options=()):
        status = main(["check", "--command", "./no-vllm", "--profile", "none", *options, "model", *words])
        output = capsys.readouterr().out
        return status, json.loads(output) if "--json" in options else output

    return run


def test_a_sound_command_would_launch_even_with_no_vllm(check):
    status, report = check("--uds", "vllm.sock", options=["--json"])
    assert (status, report["format"], report["profile"]) == (0, 1, "none")
    assert [(item["id"], item["severity"]) for item in report["findings"]] == [("vllm-not-found", "warning")]
    argv = ["model", "--uds", "vllm.sock"]
    assert report["next"] == {"action": "launch", "changes": [], "argv": argv, "env": {}, "reason": None}


def test_three_faults_are_cured_together(check):
    status, report = check(*THREE_FAULTS, options=["--json"])
    fatal = [item for item in report["findings"] if item["severity"] == "fatal"]
    assert [item["category"] for item in fatal] == ["speculative", "parallel-layout", "kv-cache"]
    assert all([line["line"] for line in item["evidence"]] == [None] for item in fatal)
    assert (status, report["next"]["action"]) == (0, "fallback")
    assert report["next"]["argv"] == ["model", "--max-model-len", "auto", *THREE_FAULTS[5:]]


def test_one_cure_can_uncover_the_next_finding(check):
    _, report = check("--max-model-len", "9000", *THREE_FAULTS[5:], options=["--json"])
    assert report["next"]["changes"] == [{"name": "--max-model-len", "from": "9000", "to": "auto"}]


@pytest.mark.parametrize("options", [["--pin", "max-model-len"], ["--min-model-len", "5000"]])
def test_a_forbidden_cure_stops(check, options):
    status, report = check(*THREE_FAULTS, options=["--json", *options])
    assert (status, report["next"]["action"], report["next"]["argv"]) == (78, "stop", None)
    assert "model-len" in report["next"]["reason"]


def test_a_taken_port_is_worth_a_later_try(check):
    with socket.create_server(("127.0.0.1", 0)) as server:
        status, text = check("--host", "127.0.0.1", "--port", str(server.getsockname()[1]))
    assert status == 75
    assert "[port-in-use]" in text
    assert "would run" not in text


def test_an_unset_variable_is_null(check, monkeypatch):
    monkeypatch.setenv("VLLM_PORT", "tcp://10.0.0.1:8000")
    assert check("--uds", "vllm.sock", options=["--json"])[1]["next"]["env"] == {"VLLM_PORT": None}


def test_the_text_fits_80_columns_and_ends_with_the_command(check):
    *lines, last = check(*THREE_FAULTS)[1].splitlines()
    assert max(map(len, lines)) < 80
    assert last == "vllm serve model --max-model-len auto --kv-cache-memory-bytes 16M --uds vllm.sock"


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_secrets_and_control_characters_never_reach_the_terminal(check, options):
    _, output = check(*THREE_FAULTS, "--api-key", SECRET, "--served-model-name", "\x1b[2J", options=options)
    assert SECRET not in str(output)
    assert "\x1b" not in str(output)


def severities(report):
    return {item["id"]: item["severity"] for item in report["findings"]}


@pytest.fixture
def too_large_for_this_laptop(check, tmp_path, monkeypatch):
    monkeypatch.setattr("vlaunch._preparation.detect_hardware", lambda env: machine(memory_available=60 * GIB))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    write_model(tmp_path / "model", LLAMA, layer(0, 70 * GIB))


@pytest.mark.usefixtures("too_large_for_this_laptop")
def test_a_launch_for_other_hardware_can_be_previewed(check):
    status, report = check("-ep", "--uds", "vllm.sock", options=["--json", "--profile", "cuda-sm120"])
    assert (status, report["next"]["argv"]) == (0, ["model", "--uds", "vllm.sock", "--tensor-parallel-size", "2"])
    assert severities(report) == {
        "expert-parallel-on-dense-model": "fatal",
        "profile-for-other-hardware": "warning",
        "weights-exceed-ram": "warning",
        "vllm-not-found": "warning",
    }


@pytest.mark.usefixtures("too_large_for_this_laptop")
@pytest.mark.parametrize("profile", ["auto", "none", "cpu-aarch64"])
def test_a_launch_for_this_machine_is_held_to_its_ram(check, profile):
    status, report = check("--uds", "vllm.sock", options=["--json", "--profile", profile])
    assert (status, severities(report)["weights-exceed-ram"]) == (78, "fatal")
    assert not {"little-ram-for-cache", "kv-cache-too-small"} & set(severities(report))


@pytest.mark.parametrize("options", [["--observe"], ["--preflight", "off"]])
def test_where_serve_would_launch_in_spite_of_findings_so_would_check(check, options):
    status, report = check(*THREE_FAULTS, options=["--json", *options])
    assert (status, report["next"]["action"], report["next"]["argv"]) == (0, "launch", ["model", *THREE_FAULTS])
    assert "fatal" in severities(report).values()


def test_our_option_after_the_model_gets_a_hint(check):
    assert "vLLM would get --json." in check("--uds", "vllm.sock", "--json")[1]


def test_explain_knows_every_finding(check, capsys):
    assert main(["explain", "--json"]) == 0
    assert {entry.id for entry in load_catalogue()} == {
        entry["id"] for entry in json.loads(capsys.readouterr().out)["signatures"]
    }


@pytest.mark.parametrize("name", ["tcmalloc-missing", "little-ram-for-cache", "profile-for-other-hardware"])
def test_explain_does_not_call_a_warning_a_failure(check, capsys, name):
    assert main(["explain", name]) == 0
    output = capsys.readouterr().out
    assert "only a warning" in output
    assert "fail" not in output


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("-dcp 2", ""),
        ("-dcp 2 --dcp-comm-backend a2a", ""),
        ("--enable-eplb", ""),
        ("-dcp 2 --enable-eplb", ""),
        ("-tp 3 -dcp 2", "-tp 1 --pipeline-parallel-size 3"),
        ("-ep --enable-eplb", ""),
    ],
)
def test_a_setting_for_speed_that_the_layout_rules_out_is_dropped(check, given, left):
    status, report = check("--uds", "vllm.sock", *given.split(), options=["--json"])
    assert (status, report["next"]["argv"]) == (0, ["model", "--uds", "vllm.sock", *left.split()])


def test_a_pinned_setting_that_the_layout_rules_out_stops_the_launch(check):
    status, report = check("--uds", "vllm.sock", "-dcp", "2", options=["--json", "--pin", "dcp"])
    assert (status, report["next"]["action"]) == (78, "stop")


def test_each_setting_that_is_dropped_has_its_finding(check):
    _, report = check("--uds", "vllm.sock", "-dcp", "2", "--enable-eplb", options=["--json"])
    told = [item["evidence"][0]["text"] for item in report["findings"] if item["severity"] == "fatal"]
    assert [text.split()[0] for text in told] == ["--decode-context-parallel-size", "--enable-eplb"]


def test_a_setting_stays_where_it_suits_the_layout_that_another_cure_leads_to(check, tmp_path):
    (tmp_path / "model/config.json").write_text(json.dumps(QWEN_MOE))
    balanced = ["-ep", "--enable-eplb", "--eplb-config.num_redundant_experts", "2"]
    status, report = check("--uds", "vllm.sock", "-tp", "6", *balanced, options=["--json"])
    assert (status, report["next"]["argv"][3:9]) == (0, ["-tp", "2", *balanced])
