"""Deciding where a run happens, with which kernels, and in what precision."""

from collections.abc import Callable
from functools import partial

from minitransformer.backend.dispatch import cpu_has_bf16
from minitransformer.backend.precision import Plan
from minitransformer.errors import UserError
from minitransformer.hardware import cuda_setup, first_use, gpu

__all__ = ["every_check", "pick_device", "pick_plan"]

_FIRST_CAPABILITY = {"bf16": 80, "fp16": 70}  # with tensor cores for that dtype
_Say = Callable[[str], None]
_card_failed = False  # when this process last tried it: it was busy, say, or full


def pick_device(device: str, kernels: str, say: _Say, *, training: bool = False) -> tuple[str, str]:
    """Return the device and the kind of kernels that will really be used.

    `device` is "auto", "cpu" or "cuda", and `kernels` is "fused" or "plain". "auto" takes the GPU
    if it works. Fused CUDA kernels are used only once they have passed a check on this card.
    Each step down from what was asked for is explained through `say`, except that a machine with
    no GPU at all is worth a word only when `training`.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise UserError(f'The device must be "auto", "cpu" or "cuda", not {device!r}.')
    if kernels not in ("fused", "plain"):
        raise UserError(f'The kernels must be "fused" or "plain", not {kernels!r}.')
    if device == "cpu" or (device == "auto" and not cuda_setup.has_cupy()):
        return "cpu", kernels
    problem, fault = cuda_setup.setup_problem(), None
    if not problem:
        problem, fault = _try_out(kernels, say)
    if problem and device == "cuda":
        raise UserError(f"Cannot use a GPU. {problem}")
    if problem:
        if not cuda_setup.means_no_card(problem):
            say(f"Using the CPU. {problem}")
        elif training:
            say("No GPU was found, so training on the CPU.")
        return "cpu", kernels
    if fault:
        say(f"Using the plain CuPy ops, which are slower. {fault}")
        return "cuda", "plain"
    return "cuda", kernels


def _try_out(kernels: str, say: _Say) -> tuple[str | None, str | None]:
    """What is wrong with the card, and with our kernels. `pick_plan` may check more after this."""
    global _card_failed
    if kernels == "plain":
        return cuda_setup.trial_problem(), None
    if _card_failed:
        if problem := cuda_setup.trial_problem(apart=gpu.is_exclusive()):
            return problem, None
        _card_failed = False
        first_use.forget(stored=False)  # the card was to blame for any check that crashed
    if not (fault := first_use.kernel_problem(say)):
        first_use.kernel_problem(say, "gemm")  # now, with a message; `choose` acts on the result
        if first_use.just_passed("gemm"):
            return None, None
    problem = cuda_setup.trial_problem(apart=not fault and gpu.is_exclusive())
    _card_failed = problem is not None
    return problem, fault


def pick_plan(
    device: str,
    kernels: str,
    precision: str,
    graphs: bool,
    head: int | None,
    say: _Say,
    *,
    insist: bool = True,
) -> Plan:
    """How to compute on what `pick_device` returned: as asked, less any part that fails its check.

    `head` is the size of the model's attention heads, or None to check every size.
    A precision that cannot exist here is an error, or without `insist`, gives way to "auto".
    Call this before anything is moved to the card, so that each check can have it to itself.
    """
    if precision not in ("auto", "float32") and (reason := _lacks(precision, device, kernels)):
        if insist:
            raise UserError(f"--precision {precision} needs {reason}. Give --precision auto.")
        say(f"Going on with --precision auto, because {precision} needs {reason}.")
        precision = "auto"
    if (device, kernels) != ("cuda", "fused"):
        return Plan() if precision == "auto" else Plan(precision)
    if precision == "auto":
        precision = _best_precision(say)

    check = partial(first_use.kernel_problem, say)
    if problem := check("gemm"):
        say(f"Using float32 and CuPy's matrix products, and so no graphs. {problem}")
        return Plan()
    if precision != "float32" and (problem := check("halves", Plan(precision))):
        say(f"Using float32, which is slower. {problem}")
        precision = "float32"
    # Once we hold an exclusive card it is too late to check for the next model, as in an ablation.
    last_chance = gpu.is_exclusive() and not gpu.is_open()
    passed = []
    for d in _tensor_core_heads(None if last_chance else head) if precision != "float32" else ():
        problem = check("tensor_cores", Plan(precision, (d,)))
        if head in (d, None) and problem:
            say(f"Using the float32 attention kernel, which is slower. {problem}")
        elif head in (d, None):
            passed.append(d)
    if graphs and (problem := check("graphs", Plan(precision, graphs=True))):
        say(f"Going on without CUDA graphs, which is slower. {problem}")
        graphs = False
    return Plan(precision, tuple(passed), graphs)


def every_check() -> list[tuple[str, Plan]]:
    """Each part that `--precision auto` may use on this card, and the plan it is checked under."""
    precision = _best_precision(lambda _: None)
    halves = [("halves", Plan(precision))]
    halves += [("tensor_cores", Plan(precision, (d,))) for d in _tensor_core_heads(None)]
    graphs = ("graphs", Plan(precision, graphs=True))
    return [("kernels", Plan()), ("gemm", Plan()), *halves * (precision != "float32"), graphs]


def _best_precision(say: _Say) -> str:
    if _capability() >= _FIRST_CAPABILITY["bf16"]:
        if not (reason := cuda_setup.bf16_lacks()):
            return "bf16"
        say(f"Using fp16, because bf16 needs {reason}.")
    return "fp16" if _capability() >= _FIRST_CAPABILITY["fp16"] else "float32"


def _lacks(precision: str, device: str, kernels: str) -> str | None:
    """What a 16-bit precision needs and does not have."""
    if device == "cpu" and precision == "fp16":
        return "a GPU, and this run is on the CPU"
    if kernels != "fused":
        return "the fused kernels"
    if device == "cpu":
        return None if cpu_has_bf16() else "a GPU or a processor with AVX512-BF16"
    if _capability() < (first := _FIRST_CAPABILITY[precision]):
        ours = cuda_setup.current_card()
        return f"a card of sm_{first} or later, and the {ours.name} is {ours.arch}"
    return cuda_setup.bf16_lacks() if precision == "bf16" else None


def _tensor_core_heads(head: int | None) -> list[int]:
    from minitransformer_kernels.cuda.tensor_core.tiling import HEAD_SIZES, OLDEST_ARCH

    return [d for d in HEAD_SIZES if head in (d, None) and _capability() >= OLDEST_ARCH]


def _capability() -> int:
    return int(cuda_setup.current_card().arch.removeprefix("sm_"))
