"""RAM, CPUs and cgroups."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.facts.host.trees import GIB, meminfo, write
from vlaunch._facts.host import describe_hardware, detect_hardware, oom_kills
from vlaunch._facts.host.facts import ContainerMemory, NumaNode

V2_MOUNT = "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
UNLIMITED = 9223372036854771712


@pytest.fixture(autouse=True)
def eight_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))


def version_2(group, files):
    placed = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    return {**meminfo(swap=8), "proc/self/cgroup": f"0::{group}\n", "proc/self/mountinfo": V2_MOUNT, **placed}


def version_1(top, files):
    mounts = (
        f"40 36 0:36 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
        f"41 36 0:37 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        f"42 36 0:38 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
    )
    groups = "4:memory:/docker/a\n3:cpuset:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n"
    placed = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    return {**meminfo(swap=8), "proc/self/cgroup": groups, "proc/self/mountinfo": mounts, **placed}


def figures(root):
    found = detect_hardware({}, root)
    return found.memory_total / GIB, found.memory_available / GIB, found.swap_total / GIB, found.cpus


def test_nothing_readable_is_unknown_and_not_zero(tmp_path):
    found = detect_hardware({}, tmp_path)
    assert (found.memory_total, found.memory_available, found.swap_total, found.shm_free) == (None,) * 4
    assert oom_kills(tmp_path) is None


def test_an_unlimited_group_has_the_hosts_figures(tmp_path):
    write(tmp_path, version_2("/a", {"a/memory.max": "max", "a/memory.swap.max": "max", "a/cpu.max": "max 100000"}))
    assert figures(tmp_path) == (64, 60, 8, 8)


def test_a_container_counts_its_page_cache_as_available(tmp_path):
    files = {
        "memory.max": 16 * GIB,
        "memory.current": 6 * GIB,
        "memory.stat": f"anon {GIB}\nfile {5 * GIB}\nshmem {GIB}\ninactive_file {3 * GIB}\nactive_file {GIB}",
        "memory.swap.max": 0,
        "cpu.max": "150000 100000",
    }
    write(tmp_path, version_2("/", files))
    assert figures(tmp_path) == (16, 14, 0, 1.5)
    assert detect_hardware({}, tmp_path).container_memory == ContainerMemory(free=10 * GIB, cached=4 * GIB)


def test_an_ancestors_limit_binds_and_its_other_children_count(tmp_path):
    files = {
        "pod/memory.max": 10 * GIB,
        "pod/memory.current": 7 * GIB,
        "pod/cpu.max": "200000 100000",
        "pod/app/memory.max": 12 * GIB,
        "pod/app/memory.current": GIB,
        "pod/app/cpu.max": "400000 100000",
    }
    write(tmp_path, version_2("/pod/app", files))
    assert figures(tmp_path) == (10, 3, 8, 2)
    assert detect_hardware({}, tmp_path).container_memory is None


def test_the_throttling_limit_lowers_only_what_is_available(tmp_path):
    write(tmp_path, version_2("/a", {"a/memory.high": 4 * GIB, "a/memory.current": GIB}))
    assert figures(tmp_path)[:2] == (64, 3)


def test_a_group_outside_the_namespace_falls_back_to_the_mount(tmp_path):
    write(tmp_path, version_2("/../../other", {"memory.max": 2 * GIB}))
    assert figures(tmp_path)[0] == 2


@pytest.mark.parametrize(("top", "folder"), [("/", "docker/a/"), ("/docker/a", "")], ids=["host", "container"])
def test_version_1(tmp_path, top, folder):
    files = {
        f"memory/{folder}memory.limit_in_bytes": 8 * GIB,
        f"memory/{folder}memory.memsw.limit_in_bytes": 10 * GIB,
        f"memory/{folder}memory.usage_in_bytes": 3 * GIB,
        f"memory/{folder}memory.stat": f"inactive_file 0\ntotal_inactive_file {2 * GIB}",
        f"memory/{folder}memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3",
        f"cpu,cpuacct/{folder}cpu.cfs_quota_us": 50000,
        f"cpu,cpuacct/{folder}cpu.cfs_period_us": 100000,
    }
    write(tmp_path, version_1(top, files))
    assert figures(tmp_path) == (8, 7, 2, 0.5)
    assert oom_kills(tmp_path) == 3


def test_version_1_knows_a_limit_above_the_mount(tmp_path):
    files = {
        "memory/memory.limit_in_bytes": UNLIMITED,
        "memory/memory.memsw.limit_in_bytes": UNLIMITED,
        "memory/memory.stat": f"hierarchical_memory_limit {4 * GIB}",
        "cpu,cpuacct/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
    }
    assert figures(write(tmp_path, version_1("/docker/a", files))) == (4, 4, 8, 8)


def test_version_1_knows_a_swap_limit_above_the_mount(tmp_path):
    files = {"memory/memory.stat": f"hierarchical_memory_limit {4 * GIB}\nhierarchical_memsw_limit {5 * GIB}"}
    assert figures(write(tmp_path, version_1("/docker/a", files)))[:3] == (4, 4, 1)


def test_version_1_without_hierarchy_has_no_limit_from_above(tmp_path):
    files = {"memory/docker/memory.limit_in_bytes": 4 * GIB, "memory/docker/memory.use_hierarchy": 0}
    assert figures(write(tmp_path, version_1("/", files)))[0] == 64


@pytest.mark.parametrize(("group", "count"), [("/a/b", 2), ("/a/without-the-controller", None)])
def test_oom_kills_are_never_those_of_a_sibling(tmp_path, group, count):
    files = {"a/memory.events": "oom 9\noom_kill 9", "a/b/memory.events": "low 0\noom 4\noom_kill 2\noom_group_kill 0"}
    assert oom_kills(write(tmp_path, version_2(group, files))) == count


@pytest.mark.parametrize(
    ("machine", "cpuinfo", "flags"),
    [
        ("x86_64", "processor\t: 0\nflags\t\t: fpu avx2\nvmx flags\t: ept\n", {"fpu", "avx2"}),
        ("aarch64", "processor\t: 0\nFeatures\t: fp asimd bf16\n", {"fp", "asimd", "bf16"}),
        ("ppc64le", "processor\t: 0\ncpu\t\t: POWER9, altivec supported\n", set()),
    ],
)
def test_instruction_sets(tmp_path, monkeypatch, machine, cpuinfo, flags):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "host", "6.12", "", machine)))
    write(tmp_path, {"proc/cpuinfo": cpuinfo, "proc/sys/kernel/arch": "the emulator's\n", **meminfo()})
    found = detect_hardware({}, tmp_path)
    assert found.cpu_flags == flags
    assert describe_hardware(found) == f"{machine}, 8 CPUs, 64 GiB RAM, no GPU"


@pytest.mark.parametrize(
    ("cpuset", "variable", "expected"),
    [("0-3", "", [0, 1, 2, 3]), ("0,2-3", "", [0, 2, 3]), ("1", "", [1]), ("0-2", "2,3", [2]), ("0-3", "x", [])],
)
def test_numa_nodes_that_vllm_may_not_use_are_left_out(tmp_path, cpuset, variable, expected):
    write(tmp_path, {"proc/self/status": f"Mems_allowed:\tf\nMems_allowed_list:\t{cpuset}\n"})
    for node in range(4):
        files = {"meminfo": f"Node {node} MemTotal: {(node + 1) << 20} kB\n", "cpulist": f"{node}\n"}
        write(tmp_path / f"sys/devices/system/node/node{node}", files)
    found = detect_hardware({"CPU_VISIBLE_MEMORY_NODES": variable}, tmp_path)
    assert [node.memory_total // GIB - 1 for node in found.numa_nodes] == expected


def test_numa_nodes_without_cpus_are_left_out(tmp_path):
    rows = {"MemTotal": 32, "MemFree": 4, "Active(file)": 2, "Inactive(file)": 1, "SReclaimable": 1}
    for node, cpus in enumerate(["0-7", ""]):
        text = "".join(f"Node {node} {name}:   {gib << 20} kB\n" for name, gib in rows.items())
        write(tmp_path / f"sys/devices/system/node/node{node}", {"meminfo": text, "cpulist": f"{cpus}\n"})
    assert detect_hardware({}, tmp_path).numa_nodes == (NumaNode(32 * GIB, 8 * GIB),)


def test_damaged_files_never_raise(tmp_path):
    sound = version_2("/a", {"a/memory.max": GIB, "a/memory.stat": "anon 1", "a/cpu.max": "1 2", "a/memory.events": ""})
    pieces = st.sampled_from([*"0:/ \n-\0²", "..", "max", " kB", "\\040", "\\000", " - cgroup2 ", "9" * 30, V2_MOUNT])

    @settings(max_examples=100)
    @given(st.dictionaries(st.sampled_from(sorted(sound)), st.lists(pieces).map("".join), max_size=3))
    def survives(damage):
        write(tmp_path, {**sound, **damage})
        assert 0 < detect_hardware({}, tmp_path).cpus <= 8
        assert (oom_kills(tmp_path) or 0) >= 0

    survives()
