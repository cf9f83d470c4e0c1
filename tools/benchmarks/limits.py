"""What this machine could do at best, and what a gradient costs to compute and to share."""

import os
import tempfile
import time
import timeit
from typing import Any

import numpy as np
import psutil
import torch
import torch.distributed as dist
from torch.utils.flop_counter import FlopCounterMode

from pixelpg.backend.runtime import Runtime, Streams, keep_freed_memory, usable_cores
from pixelpg.nets.encoders import nature
from pixelpg.planning.networks import starting_policies
from pixelpg.planning.plan import make_plan
from pixelpg.training.collector import open_collector
from pixelpg.training.trainer import Trainer
from pixelpg.training.workers import LOOPBACK


def machine_limit() -> dict[str, float]:
    """Standard Atari PPO, if its arithmetic ran as fast as a large matrix product."""
    from ale_py.vector_env import AtariVectorEnv

    matrix = torch.randn(1024, 1024)
    products = [lambda: matrix @ matrix]
    if torch.backends.mkldnn.is_available():  # twice as fast on AMD's AVX-512
        blocked = matrix.to_mkldnn()
        products.append(lambda: torch.nn.functional.linear(blocked, blocked))
    flops = 2 * 1024**3 / min(min(timeit.repeat(each, number=1, repeat=50)) for each in products)
    encoder = nature((4, 84, 84))
    with FlopCounterMode(display=False) as counter:
        features = encoder(torch.zeros(1, 4, 84, 84))
        acting = counter.get_total_flops()
        features.sum().backward()
        work = acting + 4 * counter.get_total_flops()  # four epochs
    games = AtariVectorEnv("pong", 32, num_threads=usable_cores())
    games.reset(seed=0)
    actions = np.zeros(32, int)
    emulator = 32 * 20 / min(timeit.repeat(lambda: games.step(actions), number=20, repeat=5))
    return {
        "gflops": round(flops / 1e9),
        "mflop_per_step": round(work / 1e6),
        "emulator_steps_per_second": round(emulator),
        "steps_per_second": round(1 / (work / flops + 1 / emulator)),
    }


def emulator_megabytes(count: int) -> int:
    """The resident memory of so many emulators alone, which any trainer has to hold."""
    from ale_py.vector_env import AtariVectorEnv

    before = psutil.Process().memory_info().rss
    games = AtariVectorEnv("pong", count)
    games.reset(seed=0)
    games.step(np.zeros(count, int))
    return round((psutil.Process().memory_info().rss - before) / 1e6)


def gradient_costs() -> dict[str, Any]:
    """For the Atari defaults on one thread: work between two all-reduces, and one on loopback."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    keep_freed_memory()
    plan = make_plan({"env": {"id": "PongNoFrameskip-v4"}, "threads": 1})
    config, runtime = plan.config, Runtime(torch.device("cpu"), Streams(0))
    trainer = Trainer(plan, starting_policies(plan), runtime, open_collector)
    seconds = float(np.median(timeit.repeat(lambda: trainer.update(0), number=1, repeat=7)))
    trainer.collector.close()
    torch.set_num_threads(threads)
    steps = config.ppo.epochs * config.env.count * config.learn.rollout_steps / config.ppo.minibatch
    size = sum(parameter.numel() for parameter in trainer.policies["agent"].parameters())
    with tempfile.TemporaryDirectory() as scratch:
        results = torch.multiprocessing.get_context("spawn").SimpleQueue()
        torch.multiprocessing.spawn(_all_reduce, (size, scratch, results), nprocs=2)
    return {
        "gradient_mb": round(4 * size / 1e6, 2),
        "ms_per_gradient_step": round(1000 * seconds / steps, 1),
        "all_reduce_ms": round(1000 * results.get(), 2),
    }


def _all_reduce(rank: int, size: int, scratch: str, results: Any) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{scratch}/meet", world_size=2, rank=rank)
    gradient, times = torch.zeros(size), []
    for _ in range(50):
        start = time.perf_counter()
        dist.all_reduce(gradient)
        times.append(time.perf_counter() - start)
    if rank == 0:
        results.put(float(np.median(times)))
    dist.destroy_process_group()
