"""PyTorch's side of what `benchmarks.gpu` times. With `dry`, it runs on the CPU."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import numpy as np

import minitransformer as mt
from benchmarks.gpu_jobs import Figure, Trial
from benchmarks.gpu_trials import RATE, attention_shapes, milliseconds, step_data


def _torch(dry: bool) -> tuple[Any, str, Any, Callable[[], Any]]:
    import torch

    if dry:
        return torch, "cpu", torch.bfloat16, torch.cpu.synchronize
    torch.set_float32_matmul_precision("high")
    dtype = torch.bfloat16 if torch.cuda.get_device_capability() >= (8, 0) else torch.float16
    return torch, "cuda", dtype, torch.cuda.synchronize


def _torch_step(preset: str, dry: bool, compiled: bool) -> Callable[[], None]:
    """Autocast, fused attention and fused Adam. Its batches are on the card, and it never waits."""
    from benchmarks.torch_twin import Twin, tensors

    (torch, device, dtype, _), (config, steps) = _torch(dry), step_data(preset, dry)
    twin = Twin(config).adopt(mt.Transformer(config, np.random.default_rng(0)).weights(), device)
    optimizer = torch.optim.Adam(twin.parameters(), RATE, (0.9, 0.98), 1e-9, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
    if dry:
        torch.compiler.set_stance("force_eager")  # compiling for a CPU would show nothing
    loss_of = torch.compile(twin.loss, mode="reduce-overhead") if compiled else twin.loss
    data, numbers = [[tensors(batch, device) for batch in step] for step in steps], count()
    keep_grads = compiled and config.accumulate > 1  # or each replay would overwrite the last's
    for parameter in twin.parameters() if keep_grads else ():
        parameter.grad = torch.zeros_like(parameter)

    def step() -> None:
        optimizer.zero_grad(set_to_none=not keep_grads)
        for batch in data[next(numbers) % len(data)]:
            if compiled:
                torch.compiler.cudagraph_mark_step_begin()
            with torch.autocast(device, dtype):
                loss = loss_of(*batch, config.label_smoothing)
            scaler.scale(loss / config.accumulate).backward()
        if config.clip:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(twin.parameters(), config.clip, foreach=True)
        scaler.step(optimizer)
        scaler.update()

    return step


def _step(side: str, preset: str, dry: bool, compiled: bool) -> Trial:
    step, finish = _torch_step(preset, dry, compiled), _torch(dry)[3]
    for _ in range(3):
        step()
    finish()
    yield None
    yield Figure(side, f"step, {preset}", milliseconds(step, finish, dry))


def eager_step(preset: str, dry: bool) -> Trial:
    return _step("PyTorch eager", preset, dry, compiled=False)


def compiled_step(preset: str, dry: bool) -> Trial:
    return _step("torch.compile with graphs", preset, dry, compiled=True)


def attention(dry: bool) -> Trial:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    torch, device, dtype, finish = _torch(dry)
    yield None

    def both_ways(dy: Any, *qkv: Any, causal: bool) -> None:
        y = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=causal)
        torch.autograd.grad(y, qkv, dy)

    # Its flash attention needs sm_80, as bf16 does. Before that, this is its quickest kernel.
    flash = dtype == torch.bfloat16
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION if flash else SDPBackend.EFFICIENT_ATTENTION):
        for name, shape, causal in attention_shapes(dry):
            arrays = (torch.randn(shape, dtype=dtype, device=device) for _ in range(4))
            arrays = (x.transpose(1, 2).requires_grad_() for x in arrays)
            work = partial(both_ways, *arrays, causal=causal)
            yield Figure("PyTorch", name, milliseconds(work, finish, dry))
