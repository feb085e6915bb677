"""The guard's cost, what it catches, and its false alarms: python -m benchmarks.guard [PART…]

If sdcguard is installed, `faults` gives it the same ones.
"""

import logging
import os
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, suppress
from enum import StrEnum
from itertools import repeat
from multiprocessing import get_context
from statistics import fmean, stdev
from typing import Annotated

import torch
import typer
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.guard_models import ConvNextBlock, Fp8Linear, Training, TransformerBlock
from gpuvet import CorruptionError, Guard
from gpuvet.agent.guard.products import PRODUCTS
from gpuvet.agent.guard.shifting import bits

ON_GPU = torch.cuda.is_available()
WIDTH, BATCH, TOKENS = (2048, 8, 2048) if ON_GPU else (64, 2, 48)
STEPS_A_TURN = 12


class Part(StrEnum):
    COST = "cost"
    BITS = "bits"
    FAULTS = "faults"
    CATCH = "catch"
    ALARMS = "alarms"


class BadCard(TorchDispatchMode):
    """It lies under any guard, and flips one bit in each product that `strikes` chooses."""

    def __init__(self, strikes, bit=0):
        super().__init__()
        self.strikes, self.bit, self.flips, self.chance = strikes, bit, 0, random.Random(bit)

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if (name := func.overloadpacket.__name__) in PRODUCTS:
            # Attention's gradient is struck in its values, whose sums have one order.
            output = result if isinstance(result, torch.Tensor) else result[2 if name.endswith("backward") else 0]
            if self.strikes(self, (name, tuple(args[0].shape), tuple(output.shape))):
                element = bits(output)[tuple(map(self.chance.randrange, output.shape))]
                element.bitwise_xor_((-1 if self.bit == 15 else 1) << self.bit)
                self.flips += 1
        return result


def guard(*arguments, **settings):
    return Guard(*arguments, store=tempfile.mkdtemp(), **settings)


def figures(done):
    return {key.partition(":")[2]: value for key, value in done.report.devices[0].measurements.items()}


def now():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def cost(job, seconds):
    def turn(around):
        started = now()
        for _ in range(STEPS_A_TURN):
            with around():
                job.step()
        return now() - started

    with guard() as watching:
        turn(watching.step)
        turns, until = [], now() + seconds
        while len(turns) < 2 or now() < until:
            plain, guarded, guarded_again, plain_again = map(turn, [nullcontext, *[watching.step] * 2, nullcontext])
            turns.append((plain + plain_again, guarded + guarded_again))
    extra, own = [guarded / plain - 1 for plain, guarded in turns], figures(watching)
    print(
        f"  a plain step takes {500 * fmean(plain for plain, _ in turns) / STEPS_A_TURN:.1f} ms; the guard adds "
        f"{fmean(extra):.2%} ± {stdev(extra) / len(extra) ** 0.5:.2%} over {2 * STEPS_A_TURN * len(turns)} steps of "
        f"each. By its own count {own.get('overhead', 0):.2%}, for {own['checked']:.0f} products in "
        f"{watching.report.devices[0].results[0].facts['checked_steps']} steps; unseen {own.get('unseen', 1):.0%}; "
        f"bursts {own.get('burst_rate', 0) / 1e12:.0f} TFLOP/s; {watching.report.verdict}"
    )


def losses(job, overhead):
    job.start_again()
    with guard(overhead) if overhead else nullcontext() as watching:
        values = []
        for _ in range(5):
            with watching.step() if watching else nullcontext():
                values.append(job.step())
    return torch.stack(values).tolist()


def same_bits(job):
    """Attention's gradient is summed by atomics unless this is set, so that no two plain runs would agree."""
    torch.use_deterministic_algorithms(True)
    plain = losses(job, None)
    with torch.compiler.set_stance("fail_on_recompile"):
        alike = {overhead or "plain again": losses(job, overhead) == plain for overhead in (None, "0.5%", "all")}
    torch.use_deterministic_algorithms(False)
    print(f"  the same losses as the plain job, bit for bit: {alike}")


def faults(job, with_sdcguard):
    kinds = {}
    with BadCard(lambda _, kind: kinds.setdefault(kind, False)):
        job.step()
    linear, attention = ([kind for kind in kinds if ("attention" in kind[0]) == wanted] for wanted in (False, True))

    def once(kind, bit):
        return BadCard(lambda card, seen: seen == kind and not card.flips, bit)

    def gpuvet_catches(kind, bit):
        with suppress(CorruptionError), once(kind, bit), guard("all") as watching, watching.step():
            job.step()
        job.optimiser.zero_grad()
        return watching.report.verdict == "fail"

    # Every second kind of product, which takes in forward, input gradient and weight gradient.
    planted = [(kind, bit) for bit in (0, 3, 6, 9, 12) for kind in linear[::2]]
    print(f"  of {len(linear[::2])} flips in each bit, gpuvet caught", _by_bit(planted, gpuvet_catches))
    in_attention = [(kind, 0) for kind in attention]
    print(f"  of {len(attention)} in attention, gpuvet caught", _by_bit(in_attention, gpuvet_catches))
    if with_sdcguard:
        with suppress(ImportError):
            from sdcguard import SDCGuard

            other = Training([TransformerBlock(WIDTH) for _ in job.model], job.shape, job.dtype)
            rival = SDCGuard(every=1).protect(other.model)

            def sdcguard_catches(kind, bit):
                other.start_again()
                before = len(rival.log.events)
                with once(kind, bit) as card, rival.on_step(0):
                    other.step()
                assert card.flips, f"sdcguard's step has no {kind}"
                return len(rival.log.events) > before

            print("  and sdcguard", _by_bit(planted, sdcguard_catches))


def _by_bit(planted, catches):
    caught = dict.fromkeys((bit for _, bit in planted), 0)
    for kind, bit in planted:
        caught[bit] += catches(kind, bit)
    return caught


def time_to_catch(job, seconds):
    job.start_again()
    started, steps = now(), 0
    with BadCard(lambda card, _: card.chance.random() < 0.01), guard(on_fault="log") as watching:
        while time.perf_counter() < started + seconds:
            with watching.step():
                steps += job.step() is not None
    catches = watching.report.devices[0].results[0].facts["faults"]
    each = f": one in {(now() - started) / catches:.1f} s, or {steps / catches:.0f} steps" if catches else ""
    print(f"  a card that flips the lowest bit in one product of 100 was caught {catches} times in {steps} steps{each}")


def _jobs_for_alarms():
    width, tokens = (512, (4, 512)) if ON_GPU else (32, (2, 16))
    architectures = {
        "GPT-2": lambda: ([TransformerBlock(width) for _ in range(4)], (*tokens, width)),
        "Mixtral": lambda: ([TransformerBlock(width, has_experts=True) for _ in range(2)], (*tokens, width)),
        "ConvNeXt": lambda: ([ConvNextBlock(width // 4) for _ in range(6)], (8, width // 4, 14, 14)),
    }
    types = {"BF16": torch.bfloat16, "FP16": torch.float16, "TF32": None}
    jobs = {f"{name}, {kind}": (build, types[kind]) for name, build in architectures.items() for kind in types}
    jobs["GPT-2, FP8"] = (
        lambda: ([TransformerBlock(width, Fp8Linear) for _ in range(4)], (*tokens, width)),
        torch.bfloat16,
    )
    return jobs


def _alarms_in(name, products):
    torch.set_float32_matmul_precision("high")
    build, autocast = _jobs_for_alarms()[name]
    job, started = Training(*build(), autocast=autocast), now()
    with guard("100%", on_fault="log") as watching:
        while sum(sum(tally.checked.values()) for tally in watching._watch.tallies()) < products:
            job.recomputes = watching._watch.steps % 4 == 0
            with watching.step():
                loss = job.step()
    counts = {key: int(value) for key, value in figures(watching).items() if key.startswith(("checked", "recomp"))}
    counts = {key: value for key, value in counts.items() if key != "checked_time"}
    said = [entry.message for entry in watching.report.devices[0].findings]
    print(f"  {name}: {counts}, {now() - started:.0f} s, loss {loss:.2f}, {watching.report.verdict} {said}", flush=True)
    return Counter(counts, alarms=len(watching.report.devices[0].codes))


def false_alarms(products):
    """These small jobs wait for their host, so they share the GPU. That also unsettles the timing of its kernels."""
    names = list(_jobs_for_alarms())
    with ProcessPoolExecutor(min(len(names), os.cpu_count()), get_context("spawn")) as pool:
        total = sum(pool.map(_alarms_in, names, repeat(products / len(names))), Counter())
    print(f"  in all: {dict(total)}; false alarms: {total['alarms']}")


def main(
    parts: Annotated[list[Part] | None, typer.Argument()] = None,
    seconds: Annotated[float, typer.Option(help="Of `cost`, in each form of the job.")] = 120,
    catch_seconds: float = 120,
    products: Annotated[int, typer.Option(help="To check in `alarms`.")] = 100_000,
):
    parts = parts or list(Part)
    logging.getLogger("gpuvet").addFilter(lambda record: record.levelno < logging.ERROR)
    print(torch.cuda.get_device_name() if ON_GPU else "CPU", "with torch", torch.__version__)
    if Part.ALARMS in parts:
        false_alarms(products)
    for is_compiled in (False, True) if set(parts) - {Part.ALARMS} else ():
        with torch.device("cuda" if ON_GPU else "cpu"):
            job = Training([TransformerBlock(WIDTH) for _ in range(12)], (BATCH, TOKENS, WIDTH), torch.bfloat16)
        for block in job.model if is_compiled else ():
            block.compile(backend="inductor" if ON_GPU else "aot_eager")
        job.step()
        weights = sum(weight.numel() for weight in job.model.parameters())
        print(f"{'Compiled' if is_compiled else 'Eager'}, {weights / 1e9:.2f} billion parameters:", flush=True)
        with torch.compiler.set_stance("fail_on_recompile"):
            if Part.COST in parts:
                cost(job, seconds)
            if Part.FAULTS in parts:
                faults(job, with_sdcguard=not is_compiled)
            if Part.CATCH in parts:
                time_to_catch(job, catch_seconds)
        if Part.BITS in parts:
            same_bits(job)


if __name__ == "__main__":
    typer.run(main)
