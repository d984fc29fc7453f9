import ctypes
import os
import struct
import sys
from types import SimpleNamespace

import pytest

from sonant.backends.cpu.threads import default_threads

V1 = "sys/fs/cgroup/cpu/cpu.cfs_"


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 6),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 6),
        ({"sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        ({"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"proc/self/cgroup": "0::/pod/app", "sys/fs/cgroup/pod/cpu.max": "300000 100000"}, 3),
        ({"proc/self/cgroup": "3:cpu,cpuacct:/", f"{V1}quota_us": "8", f"{V1}period_us": "2"}, 4),
        ({"proc/self/cgroup": "3:cpu,cpuacct:/", f"{V1}quota_us": "-1", f"{V1}period_us": "2"}, 6),
        (
            {
                f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": str(cpu // 2)
                for cpu in range(6)
            },
            3,
        ),
        ({"sys/devices/cpu_core/cpus": "0-2,4"}, 4),
        ({"sys/devices/cpu_core/cpus": "8-15"}, 6),  # The process is confined to efficiency cores.
        (
            {
                f"sys/devices/system/cpu/cpu{cpu}/cpu_capacity": str(capacity)
                for cpu, capacity in enumerate([414, 414, 414, 870, 870, 1024])
            },
            3,
        ),
    ],
)
def test_threads_follow_physical_cores_and_container_quotas(files, threads, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_threads(tmp_path) == threads


@pytest.mark.parametrize(("cores", "threads"), [(16, 16), (192, 32)])
def test_a_large_machine_gets_its_cores(cores, threads, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    assert default_threads(tmp_path) == threads


@pytest.mark.parametrize(
    ("values", "threads"),
    [({b"hw.perflevel0.physicalcpu": 4, b"hw.physicalcpu": 8}, 4), ({b"hw.physicalcpu": 6}, 6)],
)
def test_a_mac_gets_its_performance_cores(values, threads, tmp_path, monkeypatch):
    def sysctlbyname(name, value, *_):
        value[0] = values.get(name, 0)
        return 0 if name in values else -1

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
    assert default_threads(tmp_path) == threads


@pytest.mark.parametrize(("classes", "threads"), [([1] * 6 + [0] * 8, 6), ([0] * 4, 4)])
def test_windows_gets_its_performance_cores(classes, threads, tmp_path, monkeypatch):
    def query(relation, buffer, size):
        records = b"".join(struct.pack("<IIBB38x", 0, 48, 1, each) for each in classes)
        buffer[: len(records)], size[0] = records, len(records)
        return 1

    kernel32 = SimpleNamespace(GetLogicalProcessorInformationEx=query)
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel32), raising=False)
    assert default_threads(tmp_path) == threads
