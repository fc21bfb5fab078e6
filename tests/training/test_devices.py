"""Whole runs on a GPU, and what a run says when the GPU is of no use."""

from pathlib import Path

import pytest
import torch

from chesseval import ChessevalError
from chesseval.backends import devices
from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.choice import choose_backend
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.training.world import choose_device
from tests.backends.test_backends import mixed_batch, setting
from tests.support import needs_gpu, random_net
from tests.training.test_custom_classes import HEAD, LOSS, OPTIM


@needs_gpu
@pytest.mark.parametrize("model", [["model=threats"], ["model=multilayer", "optim.average=0.99"], [HEAD, LOSS, OPTIM]])
def test_a_run_on_a_gpu_learns_as_on_a_cpu_and_resumes_bit_for_bit(train, cli, model):
    settings = *model, "schedule=constant", "schedule.warmup=0", "schedule.settle=0", "train.checkpoint_every=16"
    cpu, gpu = (train(device, *settings, "train.steps=40", f"device={device}") for device in ("cpu", "cuda"))
    assert (gpu["backend"], gpu["device"]) == ("triton", "cuda")
    assert gpu["val"]["cp_loss"] == pytest.approx(cpu["val"]["cp_loss"], rel=0.5 if HEAD in model else 0.05)
    train("broken", *settings, "train.steps=21", "device=cuda")
    cli("train", "resume=broken", "train.steps=40", "trust_code=true")
    whole, broken = (torch.load(Path(run, "checkpoints/last.pt")) for run in ("cuda", "broken"))
    assert all(torch.equal(values, broken["weights"][name]) for name, values in whole["weights"].items())
    assert not any(values.is_cuda for values in whole["training"]["state"]["weights"].values())


@pytest.fixture
def _forget_problems():
    devices.card_problem.cache_clear()
    devices.triton_problem.cache_clear()
    yield
    devices.card_problem.cache_clear()
    devices.triton_problem.cache_clear()


@pytest.mark.usefixtures("_forget_problems")
def test_a_card_that_pytorch_was_not_built_for_is_passed_over_with_the_remedy(monkeypatch, caplog):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    facts = {"is_available": True, "device_count": 1, "get_device_name": "GTX 1080", "get_device_capability": (6, 1)}
    for name, value in facts.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75"])
    monkeypatch.setattr(torch, "ones", refuse)
    assert choose_device("auto", 0, 1).type == "cpu" and "not for GTX 1080 (sm_61); install" in caplog.text
    for name, ranks in (("cuda", 1), ("auto", 2)):
        with pytest.raises(ChessevalError, match=r"sm_61.*device=cpu"):
            choose_device(name, 0, ranks)


@pytest.mark.usefixtures("_forget_problems")
@pytest.mark.parametrize("remedy", ["pip install triton", "apt install gcc"])
def test_without_triton_or_its_compiler_a_run_says_why_it_is_slow(monkeypatch, caplog, remedy):
    def no_compiler(_):
        raise RuntimeError("Failed to find C compiler")

    triton = pytest.importorskip("triton")
    monkeypatch.setattr(type(triton.runtime.driver), "active", property(no_compiler))
    if "pip" in remedy:
        monkeypatch.setattr(devices.importlib.util, "find_spec", lambda _: None)
    monkeypatch.setattr(ReferenceBackend, "__init__", lambda *_: None)
    setup, state = setting(random_net("simple"), batch := mixed_batch(step=99), device="cuda")
    assert choose_backend("auto", setup, state, lambda: batch).name == "reference" and remedy in caplog.text


def test_a_gpu_that_runs_out_of_memory_names_the_keys_to_lower(train, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 8 GiB. And much more.")

    monkeypatch.setattr(CpuBackend, "step", full)
    assert "(Tried to allocate 2.00 GiB. GPU 0 has 8 GiB); lower train.batch_size" in train("run", status=1)
