"""A net, its loss and its optimiser as PyTorch objects. Each backend that uses autograd holds one such set."""

from collections.abc import Callable, Collection, Iterable
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from chesseval.backends.base import BackendState, Setup, Step
from chesseval.data.batch import Batch
from chesseval.errors import ConfigError
from chesseval.model.custom import net_of
from chesseval.model.first_layer import Kernels
from chesseval.model.loss import CustomLoss, Totals, loss_totals, side_losses
from chesseval.model.settings import check_patterns, with_settings
from chesseval.model.tensors import Layer, Weights
from chesseval.optim.adamw import AdamW
from chesseval.optim.base import Optimiser
from chesseval.optim.custom import CustomOptimiser

LOSS, ROWS = (Totals._fields.index(name) for name in ("loss", "rows"))


class TorchParts:
    def __init__(
        self,
        setup: Setup,
        state: BackendState,
        kernels: Kernels | None = None,
        adamw: type[AdamW] = AdamW,
        held_elsewhere: Collection[str] = (),
    ) -> None:
        """`kernels` compute the first layers, and `held_elsewhere` names tensors that are not this optimiser's."""
        self._setup = setup
        device = setup.world.device
        self.network = net_of(setup.architecture, state.weights).to(device).train()
        self.network.use_kernels(kernels)
        tensors = self.network.tensors()
        self.custom_loss = None
        if setup.loss._target_:
            self.seed(-1)
            self.custom_loss = CustomLoss(setup.loss).to(device)
            if state.loss:
                self.custom_loss.load_state_dict(state.loss, strict=False)
            tensors |= {f"loss.{name}": values for name, values in self.custom_loss.named_parameters()}
        # A tensor that modules share has several names, and must take one step.
        names = {id(values): name for name, values in reversed(tensors.items()) if values.requires_grad}
        if not names:
            raise ConfigError(f"{setup.architecture} has no parameters to train")
        specs = self.network.specs_by_name()
        layers = {name: specs.get(name, Layer(x.shape, matrix=x.ndim == 2)) for name, x in tensors.items()}
        check_patterns(layers, setup.optim)
        self._layers = layers = with_settings(layers, setup.optim)
        wanted = set(names.values()) - set(held_elsewhere)
        self.parameters = {name: values for name, values in tensors.items() if name in wanted}
        for name, values in self.parameters.items():
            if layers[name].frozen:
                values.requires_grad_(False)
        kind = CustomOptimiser if setup.optim._target_ else adamw
        self.optimiser: Optimiser = kind(self.parameters, layers, setup.optim, state.optimiser)
        self.totals = torch.zeros(len(Totals._fields), device=device)
        self.settled = False

    def seed(self, number: int) -> None:
        """Seed PyTorch from the step's number, so that a user's class draws the same numbers in a resumed run."""
        rank = self._setup.world.rank if number >= 0 else 0
        seed = int(np.random.default_rng([self._setup.seed, number + 1, rank]).integers(1 << 63))
        if self._setup.world.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)

    def totals_of(self, predicted: Tensor, batch: Batch, outputs: Weights, result_weight: float | Tensor) -> Tensor:
        """Return this rank's `Totals` as a tensor, in which the summed loss has a gradient."""
        scores = predicted.detach() if self.custom_loss else predicted
        totals = loss_totals(scores, batch.cp, batch.result, self._setup.loss, result_weight)
        if not self.custom_loss:
            return totals
        return torch.cat([(self.custom_loss(predicted, batch, outputs) * totals[ROWS])[None], totals[LOSS + 1 :]])

    def trained_loss(self, totals: Tensor, batch: Batch, outputs: Weights) -> Tensor:
        loss = totals[LOSS] + side_losses(outputs, batch, self._setup.loss, self._setup.architecture.config)
        return loss if loss.requires_grad else loss.requires_grad_()  # every unfrozen tensor may be settling

    def clear_gradients(self) -> None:
        for values in self.parameters.values():
            values.grad = None

    def add_up_gradients(self, parameters: Iterable[Tensor]) -> None:
        world = self._setup.world
        if world.size == 1:
            return
        trained = [values for values in parameters if values.requires_grad]
        if self._setup.runs_user_code:  # a user's class may leave a parameter unused, on some ranks or on all
            used = torch.tensor([values.grad is not None for values in trained], dtype=torch.int32)
            world.add_up(used)
            trained = list(compress(trained, used.tolist()))
        for values in trained:
            values.grad = torch.zeros_like(values) if values.grad is None else values.grad.to_dense().contiguous()
        world.add_up(*(values.grad for values in trained if values.grad is not None))

    def prepare(self, step: Step) -> None:
        if step.settling and not self.settled:
            self.network.settle(name for name, layer in self._layers.items() if layer.settles)
            self.settled = True
        if self._setup.runs_user_code:
            self.seed(step.number)
        self.optimiser.prepare(step.lr)

    def copied_gradients(self) -> Weights:
        return {name: x.grad.to("cpu", copy=True) for name, x in self.parameters.items() if x.grad is not None}

    def take_totals(self) -> Callable[[], Totals]:
        cuda = self.totals.is_cuda
        totals = self.totals.to("cpu", non_blocking=cuda, copy=True)
        copied = torch.cuda.current_stream().record_event() if cuda else None
        self.totals.zero_()

        def arrived() -> Totals:
            if copied:
                copied.synchronize()
            return Totals.of(totals.tolist())

        return arrived

    def weights(self) -> Weights:
        return {name: x.detach().clone() for name, x in self.network.tensors().items()}

    def state(self) -> BackendState:
        loss = self.custom_loss.state_dict() if self.custom_loss else {}
        return BackendState(self.weights(), self.optimiser.state(), {name: x.clone() for name, x in loss.items()})
