"""Real hangs, and slow work that looks like one: `python collectives.py NAME SECONDS`

Two real NCCL ranks share one card, each posing as a host of its own. They take turns on it, so this
shows what a hang looks like, and not what a straggler does. A program that hangs prints when. Its
late rank arrives in the end, so that no kernel has to be killed. $TRAINING_S is for how long the
ranks first train.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from datetime import timedelta

PROGRAMS = {}
TRAINING_S = float(os.environ.get("TRAINING_S", 35))


def expected(answer, ranks=2):
    """`answer` is the id of the finding that it was written to get."""

    def note(program):
        PROGRAMS[program.__name__] = (program, answer, ranks)
        return program

    return note


def together(seconds, step):
    """Repeats a step on every rank, for as long as rank 0's clock says."""
    import torch
    from torch import distributed

    end_s, going_on = time.monotonic() + seconds, torch.ones(1, device="cuda")
    while going_on.item():
        step()
        going_on.fill_(time.monotonic() < end_s)
        if distributed.is_initialized():
            distributed.broadcast(going_on, 0)


def train(seconds=TRAINING_S):
    import timm
    import torch

    model = timm.create_model("vit_small_patch16_224").cuda()
    if torch.distributed.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    images = torch.randn(768, 3, 224, 224, device="cuda")

    def step():
        with torch.autocast("cuda", torch.bfloat16):
            model(images).float().square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()

    together(seconds, step)
    return step


def all_reduces(seconds, length, count):
    import torch

    numbers = torch.zeros(length, device="cuda")
    together(seconds, lambda: [torch.distributed.all_reduce(numbers) for _ in range(count)])


@expected("hung")
def late_rank(rank, seconds):
    """One rank stops coming, and the other waits in its next step's all-reduce."""
    step = train()
    if rank:
        print(f"hung at: {time.time():.1f}", flush=True)
        time.sleep(seconds)
    step()


@expected("hung")
def rank_in_a_loop(rank, seconds):
    """The same, but the late rank keeps a core busy, and the other is at a barrier."""
    import torch

    train()
    end_s = time.monotonic() + seconds
    if rank:
        print(f"hung at: {time.time():.1f}", flush=True)
    while rank and time.monotonic() < end_s:
        pass
    torch.distributed.barrier()


@expected("communication_bound")
def large_all_reduces(rank, seconds):
    train()
    all_reduces(seconds, 1 << 28, 1)


@expected(None)
def tiny_all_reduces(rank, seconds):
    """Each waits for the other rank's turn on the card, so hardly anything moves."""
    train()
    all_reduces(seconds, 1 << 10, 200)


@expected("small_kernels", ranks=1)
def one_long_kernel(rank, seconds):
    import cupy

    code = """extern "C" __global__ void walk(long long cycles, unsigned *out) {
        unsigned x = threadIdx.x + 1;
        for (long long start = clock64(); clock64() - start < cycles;) x = x * 1664525 + 1013904223;
        *out = x;
    }"""
    cycles = cupy.int64(seconds * 1000 * cupy.cuda.Device().attributes["ClockRate"])
    cupy.RawKernel(code, "walk")((1,), (32,), (cycles, cupy.zeros(1, "uint32")))
    cupy.cuda.Device().synchronize()


def start_ranks(count):
    apart = dict.fromkeys(("NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE"), "1")
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            subprocess.Popen(
                [sys.executable, *sys.argv, f"--rank={rank}", f"--store={folder}/store"],
                env=os.environ | apart | {"NCCL_HOSTID": f"host{rank}", "NCCL_SOCKET_IFNAME": "lo"},
            )
            for rank in range(count)
        ]
        return max(abs(rank.wait()) for rank in ranks)


def be_rank(program, options, count):
    import torch

    torch.distributed.init_process_group(
        "nccl", f"file://{options.store}", timedelta(hours=1), count, options.rank
    )
    program(options.rank, options.seconds)
    torch.cuda.synchronize()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PROGRAMS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--store", help=argparse.SUPPRESS)
    options = parser.parse_args()
    program, _, count = PROGRAMS[options.name]
    if count == 1:
        program(0, options.seconds)
    elif options.rank is None:
        sys.exit(start_ranks(count))
    else:
        be_rank(program, options, count)
