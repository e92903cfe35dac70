"""Profiles that users write."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.facts.host.trees import write
from tests.profiles.machines import applied, machine, warnings
from vlaunch._command import Command, Launch
from vlaunch._facts.model.facts import ModelFacts
from vlaunch._profiles import choose_profile, with_profile_variables
from vlaunch._types.errors import UserError

EXAMPLES = Path(__file__).parents[2] / "examples/profiles"
TEAM = """\
extends = "cuda-sm120"
model = "org/model"
arguments = ["--max-model-len", 8192, "--port", "9000"]

[environment]
MAX_JOBS = 2
HF_HUB_OFFLINE = true

[ladders]
attention = ["FLASHINFER", "FLASH_ATTN_MLA", "B12X"]
kernel = ["eager-mode"]
"""
TWO_GPUS = machine("sm120", "sm120")


@pytest.fixture
def saved(tmp_path):
    return lambda content, name="team.toml": write(tmp_path, {name: content}) / name


def load(path):
    return choose_profile(str(path), TWO_GPUS, None)


def line(result):
    return " ".join(result.launch.command.args)


def test_a_profile_is_a_whole_launch(saved):
    result, profile = applied(saved(TEAM), TWO_GPUS), load(saved(TEAM))
    assert line(result) == "org/model --max-model-len 8192 --port 9000 --tensor-parallel-size 2"
    assert result.launch.overrides == {"MAX_JOBS": "2", "HF_HUB_OFFLINE": "1"}
    assert (profile.name, profile.ladders["kernel"]) == ("team", ("eager-mode",))
    assert (profile.ladders["attention"][0], profile.ladders["attention-mla"]) == ("FLASHINFER", ("TRITON_MLA",))


def test_the_user_wins_over_it(saved):
    config = saved("port: 7000\n", "vllm.yaml")
    args = f"other --max_model_len=4096 -tp 1 --config {config}"
    result = applied(saved(TEAM), TWO_GPUS, args, {"MAX_JOBS": "9"})
    assert (line(result), result.launch.variable("MAX_JOBS")) == (args, "9")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(saved, encoding):
    clean = load(saved(TEAM))
    assert load(saved(TEAM.replace("\n", "\r\n").encode(encoding))) == clean


def test_without_extends_the_hardware_is_detected(saved):
    result = applied(saved('model = "m"\n[flags]\nenforce_eager = true\nenable-prefix-caching = false'), TWO_GPUS)
    assert line(result) == "m --enforce-eager --no-enable-prefix-caching"
    assert result.launch.overrides == {"MAX_JOBS": "7"}


def test_files_extend_files_and_paths_are_relative_to_each(saved, tmp_path):
    saved('extends = "none"\nmodel = "./model"\narguments = "--port 1 \\\\\\n --chat-template ./chat"', "a/base.toml")
    child = saved('extends = "../a/base.toml"\narguments = "--port 2 --lora-modules x=./x"', "b/child.toml")
    command = applied(child, TWO_GPUS).launch.command
    assert (command.model, command.get("--chat-template")) == (f"{tmp_path}/a/model", f"{tmp_path}/a/chat")
    assert (command.get("--port"), command.get("--lora-modules")) == ("2", f"x={tmp_path}/b/x")


def test_a_model_among_the_arguments_wins_over_an_inherited_one(saved):
    saved(TEAM)
    words = applied(saved('extends = "team.toml"\narguments = "mine"', "child.toml"), TWO_GPUS).launch.command.args
    assert (words[0], words.count("mine"), "org/model" in words) == ("mine", 1, False)


def test_arguments_pasted_from_a_shell_script(saved):
    text = "arguments = '''\n  --port 1 \\\n  # --enforce-eager \\\n  --x 'a #b' $HOME\n'''"
    assert load(saved(text)).arguments == (("--port", "1", "--x", "a #b", "$HOME"),)


def test_plain_variables_are_known_before_the_model_and_the_hardware(saved):
    text = 'extends = "cpu"\n[environment]\nHF_HOME = "/a"\nHF_TOKEN = "b"\nC = { value = 1, when = "several-gpus" }'
    launch = with_profile_variables(load(saved(text)), Launch(Command.parse([]), {"HF_TOKEN": "mine"}))
    assert launch.environment == {"HF_HOME": "/a", "HF_TOKEN": "mine"}


def test_a_config_file_among_the_arguments_is_read(saved):
    saved("tensor-parallel-size: 1\n", "vllm.yaml")
    profile = saved('extends = "cuda-sm120"\nmodel = "m"\narguments = "--config ./vllm.yaml"')
    assert applied(profile, TWO_GPUS).launch.command.integer("--tensor-parallel-size") == 1


def test_plain_flags_are_added_in_one_pass(saved, monkeypatch):
    passes, edit = [], Command._with
    monkeypatch.setattr(
        Command, "_with", lambda self, arguments: passes.append(len(arguments)) or edit(self, arguments)
    )
    profile = saved('extends = "none"\n[flags]\n' + "".join(f"plugin-{n} = 'a/b'\n" for n in range(200)))
    assert line(applied(profile, TWO_GPUS, "m")) == " ".join(["m", *(f"--plugin-{n} a/b" for n in range(200))])
    assert sum(passes) < 4 * 200


def test_a_profiles_own_layout_stops_the_computed_one(saved):
    profile = saved('extends = "cuda-sm120"\n[flags]\npipeline-parallel-size = 2')
    assert line(applied(profile, TWO_GPUS, "m")) == "m --pipeline-parallel-size 2"


def test_a_fixed_cache_size_still_gives_way_to_the_users_flag(saved):
    profile = saved('extends = "cpu"\nwithout = ["LD_PRELOAD"]\n[environment]\nVLLM_CPU_KVCACHE_SPACE = 4')
    assert applied(profile, machine()).launch.overrides == {"VLLM_CPU_KVCACHE_SPACE": "4"}
    result = applied(profile, machine(), "--kv-cache-memory-bytes 1G")
    assert (dict(result.launch.overrides), result.findings) == ({}, ())


def test_the_digest_follows_the_meaning(saved):
    digest = load(saved(TEAM)).digest
    assert load(saved(f'summary = "Ours"\n{TEAM}', "renamed.toml")).digest == digest
    for old, new in (("8192", "4096"), ("= 2", "= 3"), ("B12X", "TRITON_ATTN"), ("org/", "x/"), ("-sm120", "")):
        assert load(saved(TEAM.replace(old, new))).digest != digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[enviroment]", "enviroment is not a known key; did you mean environment?"),
        ("[env]", "env is not a known key; did you mean environment?"),
        ('args = ["-x"]', "args is not a known key; did you mean arguments?"),
        ('extends = "cuda-sm12"', "an unknown profile 'cuda-sm12'; did you mean cuda-sm120 or cuda-sm121?"),
        ('extends = "./team.toml"', "extends goes in a circle"),
        ("format = 2", "format is one that this vlaunch does not know"),
        ("model = 7", "model must be text"),
        ('platform = "CUDA"', "platform has the unknown name 'CUDA'; did you mean cuda?"),
        ('arguments = ["--port 1"]', "arguments has --port and its value in one item"),
        ('arguments = "--x \'a"', "arguments cannot be split into words"),
        ('extends = "cpu"\nwithout = ["LD_PRELAOD"]', "did you mean LD_PRELOAD?"),
        ('[environment]\nmodel = "m"', "environment.model belongs at the top of the file"),
        ('[environment]\n"A=B" = 1', "environment.A=B is not a variable's name"),
        ('[environment]\nA = "\\u0000"', "environment.A holds a NUL character"),
        ("[environment]\nA = [1]", "environment.A may hold only text and numbers"),
        ('[environment.A]\nvaleu = "1"', "environment.A.valeu is not a known key; did you mean value?"),
        ('[environment.A]\nreason = "x"', "environment.A needs either value or computed"),
        ('[environment.A]\ncomputed = "compile-job"', "did you mean compile-jobs?"),
        ("[environment.A]\nvalue = 1\nsince = 0.10", "environment.A.since must be text"),
        ('[environment.A]\nvalue = 1\nsince = ">=0.10"', "environment.A.since must be a release of vLLM"),
        ('[ladders]\natention = ["X"]', "ladders.atention is not a known key; did you mean attention?"),
        ('[ladders]\nattention = ["TRITON_ATN"]', "did you mean TRITON_ATTN?"),
        pytest.param("[flags]\n" + "".join(f"a{n} = 1\n" for n in range(1001)), "limit of 1000 entries", id="entries"),
        pytest.param(f"arguments = '{'a ' * 1001}'", "arguments has more than the limit of 1000", id="words"),
        pytest.param(f"arguments = '{'a' * 200_000}'", "arguments is longer than the limit of 128 KiB", id="word"),
        ('[ladders.moe]\nreason = "x"', "ladders.moe.order is missing"),
        ('[ladders]\nmoe = "triton"', "ladders.moe must be a list"),
        ('[ladders]\ncommunication = ["disable-p2"]', "did you mean disable-p2p?"),
    ],
)
def test_a_mistake_gets_the_file_the_key_and_the_nearest_name(saved, text, message):
    path = saved(text)
    with pytest.raises(UserError) as raised:
        load(path)
    assert str(raised.value).startswith(f"the profile {path}: ")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("name", "message"),
    [("rocm-gfx110", "did you mean rocm-gfx1100"), ("team", "the file team.toml"), ("tpu.toml", "cannot read")],
)
def test_an_unknown_name(saved, monkeypatch, name, message):
    monkeypatch.chdir(saved(TEAM).parent)
    with pytest.raises(UserError, match=message):
        load(name)


def test_any_file_is_refused_in_words_or_can_be_applied(saved):
    paths = ["format", "extends", "without", "platform", "arch", "model", "arguments", "environment", "flags.x"]
    paths += [
        f"{table}.{key}" for table in ("environment.A", "flags.b") for key in ("value", "computed", "when", "unless")
    ]
    paths += ["flags.b.since", "ladders.moe", "ladders.hang", "ladders.linear.order"]
    words = [
        "",
        "cpu",
        "cuda-sm120",
        "~/",
        "./",
        "..",
        "--",
        "-",
        "--config",
        "'",
        "0.1",
        "tcmalloc",
        "expert-parallel",
    ]
    scalars = st.sampled_from(words) | st.text(max_size=4) | st.integers() | st.booleans() | st.floats(allow_nan=False)

    @settings(max_examples=150)
    @given(st.dictionaries(st.sampled_from(paths), scalars | st.lists(scalars, max_size=3), max_size=3))
    def survives(entries):
        path = saved("".join(f"{key} = {json.dumps(value)}\n" for key, value in entries.items()))
        try:
            launch = applied(path, TWO_GPUS).launch
        except UserError as error:
            assert "profile" in str(error) or "config" in str(error)
        else:
            assert all("\0" not in word for word in (*launch.command.args, *launch.environment.values()))

    survives()


EXAMPLE_LAUNCHES = {
    "aarch64-laptop": (machine(cpu="aarch64", ram=16), ModelFacts(attention_heads=12, is_moe=False), None, None),
    "two-rx-7900-xtx": (machine("gfx1100", "gfx1100"), ModelFacts(attention_heads=40, is_moe=False), 2, None),
    "two-rtx-pro-6000": (TWO_GPUS, ModelFacts(attention_heads=16, kv_heads=2, is_moe=True), 2, True),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.iterdir()), ids=lambda path: path.stem)
def test_the_examples_suit_their_machines(path):
    hardware, model, tensor_size, expert_parallel = EXAMPLE_LAUNCHES[path.stem]
    result = applied(path, hardware, model=model)
    command = result.launch.command
    assert command.model.startswith("Qwen/")
    assert (command.integer("-tp"), command.enabled("--enable-expert-parallel")) == (tensor_size, expert_parallel)
    assert "profile-for-other-hardware" not in warnings(result)
