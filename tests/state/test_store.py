import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from types import MappingProxyType

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.state.samples import CAUSE, COMMAND, DAY, KEY, MEMORY, recording
from vlaunch._cli.main import main
from vlaunch._settings import Settings
from vlaunch._state import Store, state_folder
from vlaunch._state.records import now
from vlaunch._state.store import MAX_LAUNCHES
from vlaunch._types import events
from vlaunch._types.errors import Exit
from vlaunch._types.memory import RememberedStep

FORMAT_1 = Path(__file__).with_name("format-1")


def entry(folder):
    return folder / "launches" / f"{KEY}.json"


def rewrite(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def use_everything(store):
    store.recall(KEY, DAY)
    store.remember(KEY, MEMORY)
    record = recording(store)
    record(events.Launched(1, 1, COMMAND))
    log = store.open_log(KEY, bytes)
    log.write(b"line\n", 1)
    log.close()
    record(events.Finished(Exit.OK))
    store.forget(KEY)
    return log


@pytest.mark.parametrize(
    ("setting", "env", "expected"),
    [
        ("/mine", {"STATE_DIRECTORY": "/var/lib/a"}, "/mine"),
        (None, {"STATE_DIRECTORY": "/var/lib/a:/var/lib/b", "XDG_STATE_HOME": "/x"}, "/var/lib/a"),
        (None, {"XDG_STATE_HOME": "/x", "HOME": "/h"}, "/x/vlaunch"),
        (None, {"XDG_STATE_HOME": "relative", "HOME": "/h"}, "/h/.local/state/vlaunch"),
    ],
)
def test_where_the_folder_is(setting, env, expected):
    assert state_folder(Settings(state_dir=setting), env) == Path(expected)


def test_a_memory_comes_back_until_it_is_forgotten(store, folder, troubles):
    assert store.recall(KEY, DAY) is None
    assert not folder.exists()
    odd = replace(CAUSE, summary="\udcff é\0", values=MappingProxyType({"a": "b"}))
    memory = replace(MEMORY, steps=(*MEMORY.steps, RememberedStep((odd, CAUSE), True)))
    store.remember(KEY, memory)
    assert Store(folder, troubles.append).recall(KEY, DAY).memory == memory
    assert store.recall(KEY, 0) is None
    assert store.forget(KEY)
    assert store.recall(KEY, DAY) is None
    assert troubles == []


@pytest.mark.parametrize("days", [-2, 400])
def test_working_again_does_not_put_off_expiry(store, folder, days):
    store.remember(KEY, MEMORY)
    rewrite(entry(folder), saved=(now() + timedelta(days=days)).isoformat())
    store.remember(KEY, MEMORY)
    assert store.recall(KEY, DAY) is None
    assert not entry(folder).exists()


def test_another_launch_starts_its_own_term(store, folder):
    store.remember(KEY, replace(MEMORY, worked=False))
    rewrite(entry(folder), saved=(now() - timedelta(days=2)).isoformat())
    store.remember(KEY, MEMORY)
    assert store.recall(KEY, DAY).memory == MEMORY


def test_everything_is_private(store, folder):
    store.remember(KEY, MEMORY)
    recording(store)(events.Launched(1, 1, COMMAND))
    store.open_log(KEY, bytes).close()
    assert {path.stat().st_mode & 0o777 for path in (folder, *folder.rglob("*"))} == {0o600, 0o700}


def test_the_oldest_launches_go_and_other_people_s_files_stay(store, folder):
    (folder / "launches").mkdir(parents=True)
    notes, draft = folder / "launches/notes.json", folder / f"launches/.{'1' * 19}-00000000.tmp"
    for path in (notes, draft):
        path.touch()
        os.utime(path, (0, 0))
    keys = [f"{number:016x}" for number in range(MAX_LAUNCHES + 2)]
    for key in keys:
        store.remember(key, MEMORY)
    assert store.keys() == keys[2:]
    assert notes.exists()
    assert not draft.exists()


def test_a_newer_format_is_left_untouched(store, folder, troubles):
    entry(folder).parent.mkdir(parents=True)
    entry(folder).write_text('{"format": 2}')
    use_everything(store)
    assert entry(folder).read_text() == '{"format": 2}'
    assert len(troubles) == 1
    assert "newer vlaunch" in troubles[0]


@pytest.mark.parametrize(
    "content", [b"", b"\0" * 99, b"\xff{", b"[]", b'{"format": 1}', b"[" * 99_999, b" " * 999_999], ids=len
)
def test_a_damaged_entry_costs_one_warning_and_is_replaced(store, folder, troubles, content):
    entry(folder).parent.mkdir(parents=True)
    entry(folder).write_bytes(content)
    assert store.recall(KEY, DAY) is None
    store.remember(KEY, MEMORY)
    assert store.recall(KEY, DAY).memory == MEMORY
    assert troubles == [f"ignoring the damaged state file {entry(folder)}"]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path)])
def test_something_else_in_an_entry_s_place(store, folder, troubles, make):
    entry(folder).parent.mkdir(parents=True)
    make(entry(folder))
    use_everything(store)
    assert len(troubles) == 1


def test_a_file_in_the_folder_s_place(store, folder, troubles):
    folder.touch()
    assert use_everything(store).path is None
    assert len(troubles) == 1
    assert "Not a directory" in troubles[0]


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES])
def test_a_folder_that_cannot_be_written_is_still_read(store, troubles, monkeypatch, code):
    store.remember(KEY, MEMORY)

    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("vlaunch._state.folder.Folder.create", refuse)
    monkeypatch.setattr(Path, "unlink", refuse)
    use_everything(store)
    assert store.recall(KEY, DAY).memory == MEMORY
    assert len(troubles) == 1


def test_a_full_disk_keeps_the_old_entry_and_leaves_no_draft(store, folder, troubles, monkeypatch):
    store.remember(KEY, MEMORY)

    def create_on_a_full_disk(_, path):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        return open("/dev/full", "r+b")

    monkeypatch.setattr("vlaunch._state.folder.Folder.create", create_on_a_full_disk)
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    store.remember(KEY, replace(MEMORY, digest="other"))
    assert store.recall(KEY, DAY).memory == MEMORY
    use_everything(store)
    assert list(folder.rglob("*.tmp")) == []
    assert len(troubles) == 1
    assert "No space left" in troubles[0]


def test_instances_that_share_the_folder_never_see_half_a_file(store, folder, troubles):
    store.remember(KEY, MEMORY)

    def instance(number):
        own = Store(folder, troubles.append)
        for _ in range(30):
            own.remember(KEY, replace(MEMORY, command="x" * 20_000 * number))
            assert own.recall(KEY, DAY).memory.digest == MEMORY.digest

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(instance, range(4)))
    assert troubles == []


def test_a_folder_of_format_1_still_opens(store, folder, troubles):
    shutil.copytree(FORMAT_1, folder)
    assert store.recall(KEY, float("inf")).memory == MEMORY
    first, second = store.history()
    assert (first.outcome, first.cause) == ("failed", CAUSE)
    assert (second.outcome, second.command, second.fallbacks) == ("interrupted", COMMAND, ("lower-context",))
    assert troubles == []


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    st.sampled_from(sorted(FORMAT_1.rglob("*.json"))),
    st.integers(0, 99),
    st.sampled_from([None, -1, 1e308, "", "\0\x1b", "9999-12-31T23:59:59-23:00", "2020-01-01", [[]], {"steps": [1]}]),
)
def test_no_value_in_a_stored_field_breaks_a_command(folder, capsys, path, place, value):
    shutil.copytree(FORMAT_1, folder, dirs_exist_ok=True)
    fields = list(json.loads(path.read_text()))
    rewrite(folder / path.relative_to(FORMAT_1), **{fields[place % len(fields)]: value})
    for words in (["status"], ["history"], ["history", "--json"]):
        assert main([*words, "--remember-days", "9999999", "--state-dir", str(folder)]) is Exit.OK
    assert "\x1b" not in capsys.readouterr().out
