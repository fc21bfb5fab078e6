"""Two CUDA cards, played by the CPU and Triton's interpreter. The numbers are real, and CUDA's rules are enforced.

- An operation takes tensors of one device, and a card's tensor cannot become an array or be pickled.
- A kernel is launched on the thread's current card, which is card 0 in a new thread.
- Whatever touches a card opens a context on it.
- A capture changes no memory and allows no wait for the device. A replay repeats it, with the same memory and scalars.
- Memory that was not written holds rubbish.

It cannot show races between streams, the order of atomic additions, or anything of NCCL.
"""

import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
import torch
import triton
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import InterpretedFunction

HOST = -1
NEEDS_VALUES = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "_linalg_eigh"}
TAKES_HOST_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}
INTERPRETING = threading.RLock()  # The interpreter has global state.


class ThreadState(threading.local):
    card = 0
    stream = graph = None
    place = HOST  # of what the call in progress makes
    is_placed = False  # The call has named its device.


thread = ThreadState()
machine = SimpleNamespace()  # what has happened; see `two_cards`


@contextmanager
def unwatched():
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def tensors_in(*values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.layout == torch.strided]


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "place", HOST)


def place_named(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    return HOST if device.type != "cuda" else thread.card if device.index is None else device.index


def touched(device=None):
    machine.contexts.add(card := thread.card if device is None else place_named(device))
    return card


def refuse_in_capture(what):
    if thread.graph:
        thread.graph.is_void = True
        raise RuntimeError(f"CUDA error: {what} is not permitted while a stream is capturing")


@contextmanager
def making_on(place, is_placed):
    before = thread.place, thread.is_placed
    thread.place, thread.is_placed = place, is_placed
    try:
        yield
    finally:
        thread.place, thread.is_placed = before


class Calls(TorchFunctionMode):
    """Sees calls as the program makes them. It answers questions about devices, and takes the devices out."""

    def __torch_function__(self, function, _types, arguments=(), options=None):
        options, given = dict(options or {}), tensors_in(arguments, options)
        name = getattr(function.__self__ if function.__name__ == "__get__" else function, "__name__", "")
        own = max(map(place_of, given), default=HOST)
        if name in ("device", "is_cuda", "is_cpu") and given:
            device = torch.device("cpu") if own == HOST else torch.device("cuda", own)
            return device if name == "device" else device.type == name[3:]
        if own != HOST and name in ("numpy", "__array__", "__reduce_ex__"):
            raise TypeError(f"a tensor on cuda:{own} has no {name}; copy it to the host first")
        if name in ("numpy", "tolist", "__reduce_ex__"):
            if own != HOST:
                refuse_in_capture(name)
            with unwatched():
                return function(*arguments, **options)
        if name in ("to", "cpu"):
            return self._moved(own, *arguments, *["cpu"] * (name == "cpu"), **options)
        if name == "backward":
            root, slope = arguments[0], options.get("gradient")
            with making_on(own, False):
                slope = torch.ones_like(root) if slope is None else slope
                with self:  # A custom function's backward pass is the program's code again.
                    return torch.autograd.Variable._execution_engine.run_backward(
                        (root,), (slope,), False, False, (), allow_unreachable=True, accumulate_grad=True
                    )
        if options.pop("pin_memory", False):
            touched()
        device = None if name == "_parse_to" else options.pop("device", None)
        with making_on(own if device is None else place_named(device), device is not None):
            if name == "tensor" and thread.place != HOST:
                refuse_in_capture("a copy from the host")
                return function(*arguments, **options).clone()
            return function(*arguments, **options)

    def _moved(self, own, tensor, *arguments, copy=False, **options):
        device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
        place = own if device is None or device.type == "meta" else place_named(device)
        if place != own and HOST in (place, own):
            refuse_in_capture("a copy between the host and a card")
        with making_on(place, True):
            return tensor.to(dtype or tensor.dtype, copy=copy or place != own)


class Operations(TorchDispatchMode):
    """Sees what the calls come down to, in backward passes too."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Skipping it would import it, which takes seconds.

    def __torch_dispatch__(self, operation, _types, arguments=(), options=None):
        with torch._C.DisableTorchFunction():
            return self._checked(operation, arguments, options or {})

    def _checked(self, operation, arguments, options):
        name, given = operation.overloadpacket.__name__, tensors_in(arguments, options)
        if operation.namespace != "aten" or name == "set_":
            return operation(*arguments, **options)
        places = {place_of(x) for x in given if x.ndim or place_of(x) != HOST}
        may_mix = name == "copy_" or (name in TAKES_HOST_INDICES and place_of(given[0]) != HOST)
        if len(places) > 1 and not may_mix:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {sorted(places)}")
        place = thread.place if thread.is_placed or not given else max(places, default=HOST)
        has_mask = name in TAKES_HOST_INDICES and any(x.dtype == torch.bool for x in given[1:])
        if len(places) > 1 or (place != HOST and (name in NEEDS_VALUES or has_mask)):
            refuse_in_capture(name)
        if place != HOST:
            touched(place)

        def compute():
            if name == "mm" and len(arguments) == 3:  # Only CUDA has a product with a wider result.
                return torch.mm(*(x.to(arguments[2]) for x in arguments[:2]))
            return operation(*arguments, **options)

        graph = thread.graph if place != HOST else None
        if graph:
            graph.remember(given)
        result, old = compute(), [x.untyped_storage() for x in given]
        made = {at: x for at, x in enumerate(tensors_in(result)) if not any(x.untyped_storage() is s for s in old)}
        for tensor in made.values():
            tensor.untyped_storage().place = place
            if place != HOST and "empty" in name:
                tensor.fill_(torch.nan if tensor.is_floating_point() else 99)
        if graph and "zero" in name and result.is_floating_point():
            machine.largest_zeroing = max(machine.largest_zeroing, result.numel())
        writes = made or (operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags)
        if graph and writes and "empty" not in name:
            outputs = {at: x.detach() for at, x in made.items()}
            graph.nodes.append(
                lambda: [outputs[at].copy_(x) for at, x in enumerate(tensors_in(compute())) if at in made]
            )
        return result


class Graph:
    def __init__(self):
        self.nodes, self._saved, self.is_void = [], {}, False

    def remember(self, tensors):
        for storage in (x.untyped_storage() for x in tensors):
            if id(storage) not in self._saved:
                self._saved[id(storage)] = storage, storage.clone()

    def capture_begin(self, *_, **__):
        machine.captures += 1
        machine.on_capture()
        thread.graph, self.is_void = self, machine.captures in machine.void_captures

    def capture_end(self):
        thread.graph = None
        with unwatched():
            while self._saved:
                storage, content = self._saved.popitem()[1]
                storage.copy_(content)
        if self.is_void:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def replay(self):
        machine.replays += 1
        with unwatched(), torch.no_grad():
            for node in machine.replayed(self.nodes):
                node()


class Event:
    def __init__(self, **_):
        pass

    def synchronize(self):
        refuse_in_capture("a wait for an event")


class Stream:
    def __init__(self, device=None):
        self.device = torch.device("cuda", touched(device))

    def wait_stream(self, _other):
        pass

    def record_event(self, event=None):
        return event or Event()


def current_stream(device=None):
    card = touched(device)
    if thread.stream and thread.stream.device.index == card:
        return thread.stream
    return machine.default_streams.setdefault(card, Stream(card))


def set_stream(stream):
    thread.stream, thread.card = stream, stream.device.index


class OnCard:
    def __init__(self, device):
        self._card = device if isinstance(device, int) else place_named(device)

    def __enter__(self):
        self._before, thread.card = thread.card, thread.card if self._card < 0 else self._card

    def __exit__(self, *_):
        thread.card = self._before


def launching(interpret):
    def launch(kernel, *arguments, **options):
        name = kernel.__name__
        if machine.capability < 70 or name in machine.broken_kernels:
            raise RuntimeError(f"ptxas cannot compile {name} for sm_{machine.capability}")

        def run():
            with INTERPRETING, unwatched(), torch.no_grad():
                machine.launches[name] += 1
                if name not in machine.idle_kernels:
                    interpret(kernel, *arguments, **options)

        with unwatched():
            if others := {place_of(x) for x in tensors_in(arguments)} - {touched()}:
                raise ValueError(f"{name} is launched on cuda:{thread.card}, with pointers to {sorted(others)}")
            if thread.graph:
                thread.graph.remember(tensors_in(arguments))
                return thread.graph.nodes.append(run)
        return run()

    return launch


@contextmanager
def watched():
    with Calls(), Operations():
        yield


@contextmanager
def two_cards():
    """Yield the machine, whose fields tell what has happened, and can bring about faults."""
    vars(thread).clear()
    vars(machine).update(contexts=set(), default_streams={}, launches=Counter(), captures=0, replays=0)
    machine.largest_zeroing = 0  # in a graph
    vars(machine).update(capability=90, broken_kernels=(), idle_kernels=(), void_captures=())
    vars(machine).update(on_capture=lambda: None, replayed=lambda nodes: nodes)
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "current_device": lambda: thread.card,
        "set_device": lambda device: setattr(thread, "card", touched(device)),
        "mem_get_info": lambda device: (1 << 30, 1 << 30),
        "is_current_stream_capturing": lambda: bool(thread.graph),
        **{name: lambda *_: None for name in ("synchronize", "empty_cache", "manual_seed_all")},
        **{"device": OnCard, "Stream": Stream, "Event": Event, "CUDAGraph": Graph},
        **{"current_stream": current_stream, "set_stream": set_stream},
    }
    driver = SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", machine.capability, 32))
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in cuda.items():
            patch.setattr(torch.cuda, name, value)
        patch.setattr(torch.Tensor, "record_stream", lambda *_: None)
        patch.setattr(torch._C, "_host_emptyCache", lambda: None, raising=False)
        patch.setattr(type(triton.runtime.driver), "active", property(lambda _: driver))
        patch.setattr(InterpretedFunction, "run", launching(InterpretedFunction.run))
        patch.setattr(threading.Thread, "run", watched()(threading.Thread.run))
        stack.enter_context(watched())
        yield machine
