import json
import os
import sys
import time
from pathlib import Path

import pytest

from tests.support import WITH_GPU, as_csv, finished, free_port, needs_gpu, python, write
from tests.training.test_custom_classes import HEAD, LOSS, OPTIM

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the ranks are bound to Linux's loopback interface"),
]


def ranks(*arguments, env=os.environ):
    """Two processes with the variables that torchrun sets."""
    shared = env | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return [python(*arguments, env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}) for rank in range(2)]


def nodes(*arguments):
    job = "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    return [
        python(*job, f"--node-rank={rank}", *arguments, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
        for rank in range(2)
    ]


def test_two_ranks_get_the_gradient_of_one():
    for process in ranks("-m", "tests.training.rank_gradients"):
        assert finished(process)[0] == "CpuBackend agrees\nReferenceBackend agrees\nMixedBackend agrees\n"


@needs_gpu
def test_two_ranks_on_gpus_take_the_steps_of_one():
    """With one card they share it, and talk through Gloo."""
    for process in ranks("-m", "tests.training.rank_gradients", "cuda", env=WITH_GPU):
        assert finished(process)[0] == "GraphBackend agrees\nTritonBackend agrees\n"


def test_two_nodes_finish_on_unequal_shards_and_a_dead_rank_ends_a_job_that_then_resumes(tmp_path, rows):
    write(tmp_path / "data/a.csv", as_csv(rows[:30]))
    write(tmp_path / "data/b.csv", as_csv(rows[30:]))
    settings = (
        f"data.train={tmp_path / 'data'} model.hidden=16 train.steps=200 train.batch_size=129 train.checkpoint_every=5"
    )
    settings = "train.py", *settings.split(), "threads=1", "train.dashboard=false"
    outputs = [finished(node)[0] for node in nodes(*settings, f"run_dir={tmp_path / 'whole'}")]
    summary = json.loads(Path("whole/summary.json").read_text())
    assert (summary["ranks"], summary["positions"], outputs[1]) == (2, 200 * 129, "")
    assert len(list(Path("whole").glob("events*"))) == 1

    leader, other = ranks(*settings, f"run_dir={tmp_path / 'broken'}")
    while leader.poll() is None and not Path("broken/checkpoints/last.pt").exists():
        time.sleep(0.01)
    other.kill()
    other.communicate()
    assert "lost contact" in finished(leader, status=1)[1]
    for process in ranks("train.py", f"resume={tmp_path / 'broken'}"):
        finished(process)
    assert Path("broken/net.bin").read_bytes() == Path("whole/net.bin").read_bytes()


def test_two_ranks_train_a_users_block_head_loss_and_optimiser(tmp_path, csv):
    own = "model.inputs=[{_target_:tests.descriptions.Files}]", HEAD, LOSS, OPTIM
    tiny = f"data.train={csv}", "model.hidden=8", "train.steps=40", "train.batch_size=129", "train.dashboard=false"
    for process in ranks(
        "train.py", *own, *tiny, "data.holdout=0.1", "data.holdout_by=position", f"run_dir={tmp_path / 'run'}"
    ):
        finished(process)
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["ranks"] == 2 and summary["val"]["correlation"] > 0.5
