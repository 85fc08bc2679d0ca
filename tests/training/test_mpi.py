"""Real MPI ranks, started by a real launcher."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

import minitransformer as mt
from tests.corpus import MICRO, as_flags, metrics
from tests.cuda.cards import needs_mock
from tests.training.test_fine_tuning import same_weights
from tests.training.test_plugins import Logging, shrink

ROOT = Path(__file__).parents[2]
SETTINGS = MICRO | {"threads": 1, "schedule": "paper"}
slow = pytest.mark.slow


@contextmanager
def mpiexec(ranks, *arguments):
    pytest.importorskip("mpi4py")
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not launcher:
        pytest.skip("no mpiexec")
    command = [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)]
    job = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=ROOT
    )
    try:
        yield job
    finally:
        with suppress(psutil.Error):
            for process in [*psutil.Process(job.pid).children(recursive=True), job]:
                process.kill()


def finish(ranks, *arguments):
    with mpiexec(ranks, *arguments) as job:
        output, _ = job.communicate(timeout=300)
        return job.returncode, output


def command(corpus, out, *more, **changes):
    flags = as_flags(SETTINGS | changes)
    return "-m", "minitransformer", "train", "--train", *corpus, "--out", out, *flags, *more


def assert_same_training(run, other):
    """Adam magnifies rounding where a true gradient is zero, as that of a key's bias is."""
    ours, theirs = (load_file(max(r.glob("checkpoints/step-*"))) for r in (run, other))
    for name in (name for name in theirs if not name.endswith("key.bias")):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=1e-5, err_msg=name)
    ours, theirs = metrics(run)[-1], metrics(other)[-1]
    for key in ("step", "target_tokens", "loss", *theirs.keys() & {"valid_loss"}):
        assert ours[key] == pytest.approx(theirs[key], abs=1e-5)


@slow
@pytest.mark.parametrize(("ranks", "each"), [(2, 1), (3, 2)])
def test_ranks_equal_one_accumulating_process(corpus, train, tmp_path, ranks, each):
    status, output = finish(ranks, *command(corpus, tmp_path / "mpi", accumulate=each))
    assert status == 0 and output.count("Model:") == 1, output
    assert_same_training(tmp_path / "mpi", train(**SETTINGS, accumulate=ranks * each))


@slow
def test_ranks_take_quick_with_r_drop_as_one_process_does(corpus, train, tmp_path):
    """Muon lays out its flat arrays in an order of its own."""
    quick = {"preset": "quick", "sampled_softmax": 10, "consistency": 1, "dropout": 0.1}
    quick |= {"lr": 1e-4, "max_steps": 2}
    status, output = finish(2, *command(corpus, tmp_path / "mpi", **quick))
    assert status == 0, output
    assert_same_training(tmp_path / "mpi", train(**SETTINGS | quick, accumulate=2))


@slow
def test_ranks_fine_tune_as_one_process_does_and_keep_the_start(corpus, train, tmp_path):
    tuning = {"init_from": train("parent", max_steps=40), "lr": 2.0, "max_steps": 1}
    status, output = finish(2, *command(corpus, tmp_path / "mpi", **tuning))
    assert status == 0 and output.count("nothing beat the starting weights") == 1, output
    alone = train(**SETTINGS | tuning, accumulate=2)
    assert same_weights(tmp_path / "mpi", alone) and same_weights(alone, tuning["init_from"])


@slow
def test_a_run_resumes_on_any_number_of_ranks(corpus, train, tmp_path):
    for ranks, steps in ((2, 3), (3, 6), (1, 9)):
        status, output = finish(
            ranks, *command(corpus, tmp_path / "mpi", "--resume", max_steps=steps)
        )
        assert status == 0, output
    whole = train(**SETTINGS, accumulate=2)
    assert_same_training(train("mpi", **SETTINGS, resume=True, accumulate=2), whole)


@slow
@pytest.mark.parametrize(("victim", "how"), [(1, "SIGKILL"), (0, "SIGKILL"), (1, "SIGTERM")])
def test_killing_a_rank_ends_the_job_and_the_run_resumes(corpus, train, tmp_path, victim, how):
    run = tmp_path / "mpi"
    with mpiexec(2, *command(corpus, run, max_steps=10**6, save_every=5)) as job:
        deadline = time.monotonic() + 120
        while not list(run.glob("checkpoints/step-*.safetensors")):
            assert job.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        family = psutil.Process(job.pid).children(recursive=True)
        names = "PMI_RANK", "OMPI_COMM_WORLD_RANK"
        (target,) = (p for p in family if str(victim) in map(p.environ().get, names))
        os.kill(target.pid, getattr(signal, how))
        output, _ = job.communicate(timeout=60)
        assert job.returncode != 0 and ("Saved at step" in output) == (how == "SIGTERM")
        _, alive = psutil.wait_procs(family, 10)
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    end = int(max(run.glob("checkpoints/step-*.safetensors")).stem[5:]) + 5
    status, output = finish(2, *command(corpus, run, "--resume", max_steps=end))
    assert status == 0 and f"Resuming at step {end - 5}" in output, output
    steps = [row["step"] for row in metrics(run)]
    assert steps == sorted(set(steps)) and steps[-1] == end


def test_a_run_killed_before_its_first_checkpoint_keeps_its_step_size(train):
    whole, run = train("whole", accumulate=2), train(max_steps=1)
    for path in [*run.glob("checkpoints/*"), run / "model.safetensors", run / "result.json"]:
        path.unlink()
    config = run / "config.json"
    config.write_text(config.read_text().replace('"ranks": 1', '"ranks": 2'))
    assert_same_training(train(resume=True), whole)


@slow
def test_a_mistake_is_reported_once(corpus, tmp_path):
    status, output = finish(2, *command([corpus[0], "missing.de"], tmp_path / "run"))
    assert status != 0 and output.count("There is no file") == 1 and "Traceback" not in output


SCRIPT = """
import os, sys
import minitransformer as mt
rank = os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
class Fragile(mt.Transformer):
    steps = 0
    def loss(self, *arguments):
        self.steps += 1  # the trial before training makes fewer calls
        assert rank != sys.argv[1] or self.steps < 7, "this layer is broken"
        return super().loss(*arguments)
try:
    mt.train(out=sys.argv[2], train="missing.tsv", device="cpu")
except mt.UserError:
    pass  # on every rank, so they go on together
translator = mt.train(out=sys.argv[2], train=sys.argv[3:], model=Fragile, quiet=True, **{settings})
sys.stdout.write(f"sum {{translator.model.embedding.table.data.sum()}}\\n")
"""


@slow
@pytest.mark.parametrize("broken", ["0", "1", "none"])
def test_in_python_all_ranks_get_the_model_or_all_stop(corpus, tmp_path, broken):
    script = SCRIPT.format(settings=SETTINGS)
    status, output = finish(2, "-c", script, broken, tmp_path / "run", *corpus)
    if broken == "none":
        first, second = output.splitlines()
        assert status == 0 and first == second and first.startswith("sum")
    else:
        assert status != 0 and f"Error on rank {broken}" in output and "layer is broken" in output


@slow
@pytest.mark.gpu
@needs_mock
@pytest.mark.parametrize(
    ("nccl", "route"),
    [("sound", "through NCCL"), ("missing", "NCCL is missing"), ("wrong", "NCCL added up wrongly")],
)
def test_ranks_on_mock_cards_equal_one_process_on_the_cpu(tmp_path, nccl, route):
    status, output = finish(2, "-m", "tests.cuda.rank", nccl, tmp_path)
    assert status == 0 and route in output, output
    assert_same_training(tmp_path / "cuda", tmp_path / "cpu")


def test_a_launcher_without_mpi4py_gets_the_fix(train, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(mt.UserError, match=r"pip install \"\.\[mpi\]\""):
        train()


PLUGINS = """
import sys
import minitransformer as mt
from tests.training.line import LION
from tests.corpus import MICRO
from tests.training.test_plugins import Logging, shrink

own = MICRO | {"threads": 1, "schedule": "paper"}
own |= {"train": sys.argv[2:], "model": Logging, "optimizer": "sgd", "lr": 0.1}
mt.train(out=sys.argv[1], callbacks=[shrink], **own)
try:
    change = lambda step, model, metrics: setattr(model.source_dropout, "rate", 0.3)
    mt.train(out=sys.argv[1] + "-2", callbacks=[change], **own | {"optimizer": LION})
except mt.UserError as error:
    print("Refused:", error, flush=True)
"""


@slow
def test_ranks_share_figures_and_a_callbacks_weights_and_refuse_its_other_changes(
    corpus, train, tmp_path
):
    status, output = finish(2, "-c", PLUGINS, tmp_path / "mpi", *corpus)
    assert status == 0 and output.count("Refused: A callback changed an attribute") == 2, output
    own = {"model": Logging, "optimizer": "sgd", "lr": 0.1, "callbacks": [shrink]}
    assert_same_training(tmp_path / "mpi", train(**SETTINGS, **own, accumulate=2))
    rows = metrics(tmp_path / "mpi")
    assert [row["again"] for row in rows] == pytest.approx([row["loss"] for row in rows], 1e-6)


@slow
def test_a_published_model_on_two_ranks(tmp_path):
    from tests.pretrained.test_fine_tuning import PAIRS, STORED, write_aligned

    files, start = write_aligned(tmp_path, PAIRS), STORED / "marian"
    settings = {"init_from": start, "max_steps": 4, "batch_tokens": 200, "threads": 1}
    flags = "--train", *files, "--out", tmp_path / "two", *as_flags(settings)
    status, output = finish(2, "-m", "minitransformer", "train", *flags)
    assert status == 0, output
    mt.train(out=tmp_path / "one", train=files, accumulate=2, **settings)
    assert_same_training(tmp_path / "two", tmp_path / "one")
