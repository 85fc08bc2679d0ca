"""The life of an MPI rank other than 0: it holds a copy of the model and works out gradients."""

from typing import Any

from minitransformer import backend
from minitransformer.backend.precision import Plan
from minitransformer.config import Config
from minitransformer.hardware.devices import pick_device, pick_plan
from minitransformer.hardware.mpi import Ranks
from minitransformer.hardware.threads import workers
from minitransformer.interfaces import Model
from minitransformer.optim import Optimizer
from minitransformer.runs.tensor_files import Weights
from minitransformer.tasks.common.building import Maker, build, card_memory
from minitransformer.tasks.common.own_tokenizer import reopened
from minitransformer.training.interrupts import deferred_signals
from minitransformer.training.objective import objective_for
from minitransformer.training.parallel import Stepper

__all__ = ["follow"]


def follow(ranks: Ranks, product: Any, maker: Maker) -> Any:
    """Do as rank 0 says until it ends, and return the same trained model as it does."""
    with deferred_signals() as ranks.signals:  # rank 0 hears of them, saves, and ends the job
        kind, (config, proto, weights, *order) = ranks.listen()
        tokenizer = reopened(proto, None)
        ranks.take_card(config.device)
        device, kernels = pick_device(config.device, config.kernels, lambda _: None)
        plan = _plan(config, device, kernels)  # its checks come before the card is opened
        with card_memory(device):
            model = build(config, len(tokenizer), maker).to(device)
            model.load_weights(weights)
            if kind == "begin":
                del weights
                # Only for its flat arrays, laid out as rank 0's are: that takes the steps.
                flat = Optimizer(map(model.named_parameters().__getitem__, *order))
                model.load_weights(_serve(ranks, model, flat, config, device, kernels, plan))
    return product(model, tokenizer, kernels=kernels, threads=config.threads)


def _plan(config: Config, device: str, kernels: str) -> Plan:
    head = config.d_k or config.d_model // config.heads
    return pick_plan(
        device, kernels, config.precision, config.graphs, head, lambda _: None, insist=False
    )


def _serve(
    ranks: Ranks,
    model: Model,
    flat: Optimizer,
    config: Config,
    device: str,
    kernels: str,
    plan: Plan,
) -> Weights:
    smoothing = config.label_smoothing
    ranks.link(device)
    with backend.use_kernels(kernels), workers(config.threads or ranks.cores, device) as pool:
        how: Any = {"ranks": ranks, "objective": objective_for(model, config)}
        stepper = Stepper(model, flat, pool, smoothing, config.seed, plan, **how)
        while True:
            kind, message = ranks.listen()
            if kind == "end":
                return message[-1]
            stepper.gradients(*message)
