import os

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
    ],
)
def test_threads_follow_physical_cores_and_container_quotas(files, threads, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_threads(tmp_path) == threads
