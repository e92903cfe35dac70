from pathlib import Path
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.command.samples import FLAGS, random_edit, random_words
from vlaunch._command import Command, Launch, Redactor, changes_between, load_command, shell_line, spawn_arguments
from vlaunch._command.config_file import config_arguments
from vlaunch._types.errors import UserError

seeded = settings(max_examples=150)
PIECES = [
    "-",
    "--",
    "=",
    ".",
    "+",
    "_",
    " ",
    "{",
    "}",
    "[",
    '"',
    "'",
    "no-",
    "-O",
    "-q",
    "-cc",
    "--api-key",
    "--config",
]
texts = st.lists(st.sampled_from([*PIECES, *FLAGS, "1", "a/b", "\n", "\udcff", "://u:p@"]), max_size=4).map("".join)
YAML = ["a", "model", ": ", "\n", "- ", "  ", "[", "]", "{", "}", "&x ", "*x", "<<", "!!int ", "!!set ", "? ", "'", "1"]


def edited_samples(folder):
    for seed in range(160):
        random = Random(seed)
        command = load_command(random_words(random, folder / "c.yaml" if seed % 2 else None))
        for _ in range(2):
            edit = random_edit(random)
            yield command, edit, (command := edit(command))


def test_an_edit_does_what_it_says_and_nothing_else(tmp_path):
    for before, edit, after in edited_samples(tmp_path):
        assert {change.name for change in changes_between(Launch(before), Launch(after))} <= {edit.flag}
        assert edit(after) == after
        if edit.method == "remove":
            assert not after.has(edit.flag)
        elif edit.method == "set":
            assert after.literal_values(edit.flag) == edit.arguments
        elif edit.method == "switch":
            assert bool(after.enabled(edit.flag)) is edit.arguments[0]


def test_other_flags_keep_their_words_and_their_order(tmp_path):
    for before, edit, after in edited_samples(tmp_path):
        others = [item.words for item in before.typed if item.name not in (edit.flag, "--config", "")]
        kept = [item.words for item in after.typed if item.name not in (edit.flag, "--config", "")]
        assert kept[len(kept) - len(others) :] == others


def test_what_is_spawned_means_the_same_and_shows_no_secret_of_the_file(tmp_path):
    private = tmp_path / "private.yaml"
    for _, _, command in edited_samples(tmp_path):
        arguments, text = spawn_arguments(command, private)
        private.write_text(text or "")
        assert "filed-secret" not in " ".join(arguments)
        assert changes_between(Launch(command), Launch(load_command(arguments))) == ()
        assert "-secret" not in shell_line(Launch(command))


@seeded
@given(st.lists(texts, max_size=6), st.integers(0, 999))
def test_any_words_can_be_read_edited_and_shown(words, seed):
    command = Command.parse(words)
    assert [word for argument in command.typed for word in argument.words] == words
    assert spawn_arguments(command, Path("unused.yaml")) == (tuple(words), None)
    assert len(Redactor().words(words)) == len(words)
    for flag in command.flags:
        assert command.has(flag)
        command.integer(flag), command.number(flag), command.json(flag)
    launch = Launch(random_edit(Random(seed))(command))
    assert len(launch.digest) == 64
    assert shell_line(launch).isprintable()


@seeded
@given(st.lists(st.sampled_from(YAML), max_size=12).map("".join))
def test_any_yaml_is_read_or_refused_in_one_line(text):
    try:
        assert all(argument.words[0].startswith("--") for argument in config_arguments(text))
    except UserError as refusal:
        assert "\n" not in str(refusal)


@seeded
@given(st.lists(st.one_of(texts, st.sampled_from(["api_key=", "password: ", "\r", "é", "the-secret"]))).map("".join))
def test_redaction_keeps_the_lines(text):
    redacted = Redactor(["the-secret"]).text(text)
    assert "the-secret" not in redacted
    assert (redacted.count("\n"), redacted.count("\r")) == (text.count("\n"), text.count("\r"))
