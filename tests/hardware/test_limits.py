"""The cores and memory that a process is given are all that it takes."""

import os
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import minitransformer as mt
from minitransformer.hardware import limits
from minitransformer.hardware.threads import blas_threads, workers

GB = 10**9


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with 16 cores and 64 GB, and a function that puts us into control groups."""
    for name in limits.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GB))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    limits._machine_cores.cache_clear()
    yield write
    limits._machine_cores.cache_clear()


def blas_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize(
    ("variables", "cores"),
    [
        ({}, 16),
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"OMP_NUM_THREADS": "64"}, 16),
        ({"OMP_NUM_THREADS": "8", "OPENBLAS_NUM_THREADS": " 3"}, 3),
        ({"MKL_NUM_THREADS": "2"}, 2),
        ({"OMP_NUM_THREADS": "", "MKL_NUM_THREADS": "0", "BLIS_NUM_THREADS": "all"}, 16),
    ],
)
def test_the_environment_caps_the_threads_unless_they_are_asked_for(
    machine, monkeypatch, variables, cores
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with workers(None) as usual, workers(5) as asked:
        assert (usual.count, asked.count) == (cores, 5)


def test_training_obeys_omp_num_threads(machine, monkeypatch, train, capsys):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    train(threads=None, max_steps=1)
    assert " 1 thread(s)" in capsys.readouterr().err


def test_the_blas_gets_no_more_threads_than_the_caller_left_it(machine):
    with workers(1):  # loads NumPy's BLAS, if nothing has
        if not blas_counts():
            pytest.skip("this BLAS's threads cannot be set")
    with threadpool_limits(1):
        with blas_threads(None):
            assert blas_counts() == {1}
        with blas_threads(2):
            assert 2 in blas_counts()


def test_the_affinity_caps_the_cores(machine, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 5, 6})
    assert limits.usable_cores() == 3


VERSION_1 = "4:memory:/job/step\n1:cpu,cpuacct:/job/step"


@pytest.mark.parametrize(
    ("files", "cores", "free"),
    [
        ({"membership": "0::/", "cpu.max": "max 100000", "memory.max": "max"}, 16, 64),
        ({"membership": "0::/", "cpu.max": "150000 100000", "memory.max": 2 * GB}, 2, 2),
        (
            {
                "membership": "0::/job/step",
                "job/cpu.max": "300000 100000",
                "job/memory.max": 8 * GB,
                "job/memory.stat": f"anon {3 * GB}\nfile {4 * GB}",
                "job/step/memory.max": "max",
            },
            3,
            5,
        ),
        (
            {
                "membership": VERSION_1,
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "cpu,cpuacct/job/cpu.cfs_quota_us": 400000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/job/step/memory.limit_in_bytes": 4 * GB,
                "memory/job/step/memory.stat": f"rss 5\ntotal_rss {GB}",
            },
            4,
            3,
        ),
    ],
)
def test_control_groups_and_those_above_them_count(machine, files, cores, free):
    machine(files)
    assert (limits.usable_cores(), limits.free_memory()[0]) == (cores, free * GB)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these")
@pytest.mark.parametrize(("name", "held", "flag"), [("AS", "vms", "-v"), ("DATA", "data", "-d")])
def test_a_model_past_ulimit_is_refused(machine, train, name, held, flag):
    process, kind = psutil.Process(), getattr(psutil, f"RLIMIT_{name}")
    before = process.rlimit(kind)
    process.rlimit(kind, (getattr(process.memory_info(), held) + GB, before[1]))
    try:
        with pytest.raises(mt.UserError, match=f"under `ulimit {flag}`. Lower --d-model"):
            train(d_model=2048, d_ff=8192, layers=2)
    finally:
        process.rlimit(kind, before)


def test_a_thread_that_cannot_start_is_a_lack_of_memory(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(MemoryError, match="4 threads"), workers(4) as pool:
        pool.map(abs, [1, 2])
