"""The ELF reader and the library look-up."""

import os
import struct
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.facts.host.trees import elf, write
from vlaunch._facts.host.libraries import Elf, find_library, read_elf


def loader_cache(*paths):
    strings, entries = b"", b""
    for path in paths:
        at = 48 + 24 * len(paths) + len(strings)
        entries += struct.pack("=iIIIQ", 0x303, at + path.rindex("/") + 1, at, 0, 0)
        strings += path.encode() + b"\0"
    return b"glibc-ld.so.cache1.1" + struct.pack("=II20x", len(paths), len(strings)) + entries + strings


def test_needs_and_search_path(tmp_path):
    write(tmp_path, {"a.so": elf("aarch64", ["libnuma.so.1", "libc.so.6"], "$ORIGIN/x:${ORIGIN}:/opt", "/ignored")})
    expected = Elf("aarch64", ("libnuma.so.1", "libc.so.6"), (tmp_path / "x", tmp_path, Path("/opt")))
    assert read_elf(tmp_path / "a.so") == expected


def test_this_machines_python_and_c_library():
    assert read_elf(Path(sys.executable)).machine == os.uname().machine
    assert any(name.startswith("ld") for name in read_elf(find_library("libc.so.6", {}, os.uname().machine)).needed)


def test_other_kinds_of_file(tmp_path):
    write(tmp_path, {"script": "INPUT(libc.so.6)", "cut": elf()[:100]})
    os.mkfifo(tmp_path / "pipe")
    assert [read_elf(tmp_path / name) for name in ("script", "cut", "pipe", "missing", ".")] == [None] * 5


def test_damage_never_raises(tmp_path):
    sound = elf(needed=["libc.so.6"], rpath="$ORIGIN")

    @settings(max_examples=200)
    @given(st.dictionaries(st.integers(0, len(sound) - 1), st.integers(0, 255), max_size=8))
    def survives(damage):
        write(tmp_path, {"a.so": bytes(damage.get(at, byte) for at, byte in enumerate(sound))})
        assert isinstance(read_elf(tmp_path / "a.so"), Elf | None)

    survives()


def test_the_loaders_order(tmp_path):
    order = ["extra", "listed", "cached", "usr/lib/powerpc64le-linux-gnu", "usr/lib64"]
    write(tmp_path, {f"{folder}/liba.so": elf("ppc64le") for folder in order})
    write(tmp_path, {"etc/ld.so.cache": loader_cache("/usr/lib64/libb.so", "/cached/liba.so")})
    env = {"LD_LIBRARY_PATH": f"{tmp_path}/none:{tmp_path}/listed"}
    for folder in order:
        found = find_library("liba.so", env, "ppc64le", [tmp_path / "extra"], tmp_path)
        assert found == tmp_path / folder / "liba.so"
        found.unlink()
    assert find_library("liba.so", env, "ppc64le", root=tmp_path) is None


@pytest.mark.parametrize("older_table", [b"", b"ld.so-1.7.0\0\0\0\0\0"])
def test_another_architectures_copy_is_passed_over(tmp_path, older_table):
    cache = older_table + loader_cache("/x86/liba.so", "/arm/liba.so")
    write(tmp_path, {"x86/liba.so": elf(), "arm/liba.so": elf("aarch64"), "etc/ld.so.cache": cache})
    assert find_library("liba.so", {}, "aarch64", root=tmp_path) == tmp_path / "arm/liba.so"
