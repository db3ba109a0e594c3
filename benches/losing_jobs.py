"""Real jobs that each lose GPU time for one known reason. Needs PyTorch, torchvision and transformers.

record_losses.py runs them. The models have random weights, and the JPEG files are generated.
"""

import importlib
import itertools
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from cgroups import Limits
from jobs import SIDE

IMAGES = 2048
DISTINCT_IMAGES = 32
BATCH_IMAGES = 64

# Does a piece of work to its end, and says how many of the job's units that was.
Step = Callable[[], float]


class Bench:
    """What a job works with."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.torch = importlib.import_module("torch")
        self.folder, self.seconds = folder, seconds
        self.paused_seconds = 0.0

    def pause(self, rest: Callable[[], object]) -> None:
        start = time.monotonic()
        rest()
        self.paused_seconds += time.monotonic() - start


class LosingJob(NamedTuple):
    what: str
    # It also takes a first step where that loads kernels, unless the job counts its FLOP.
    prepare: Callable[[Bench], Step]
    unit: str
    # The largest loss, or several that share it. None for a job that is well used.
    causes: tuple[str, ...]
    # With limits, even none, it runs as a Slurm job. Without, it is a plain process.
    limits: Limits | None = None
    # The recording has its start-up and its end too, but not the imports.
    is_whole: bool = False
    # The jobs whose advice this one follows.
    fixes: tuple[str, ...] = ()


def write_images(folder: Path) -> None:
    numpy, image = importlib.import_module("numpy"), importlib.import_module("PIL.Image")
    random = numpy.random.default_rng(0)
    for number in range(IMAGES):
        path = folder / f"{number}.jpg"
        if number < DISTINCT_IMAGES:
            pixels = random.integers(0, 256, (120, 160, 3), dtype="uint8")
            image.fromarray(pixels).resize((800, 600)).save(path, quality=80)
        else:
            path.write_bytes((folder / f"{number % DISTINCT_IMAGES}.jpg").read_bytes())
    os.sync()


class Images:
    def __init__(self, folder: Path, fetch: Callable[[], object], is_cached: bool) -> None:
        self.folder, self.fetch, self.is_cached = folder, fetch, is_cached
        self.image = importlib.import_module("PIL.Image")
        self.loaded = multiprocessing.Value("q", 0)
        transforms = importlib.import_module("torchvision.transforms")
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.RandomHorizontalFlip(),
                transforms.ColorJitter(0.4, 0.4, 0.4, 0.1),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.25] * 3),
            ]
        )

    def __len__(self) -> int:
        return 1000 * IMAGES

    def __getitem__(self, index: int) -> tuple[Any, int]:
        self.fetch()
        with open(self.folder / f"{index % IMAGES}.jpg", "rb", buffering=1 << 20) as file:
            if not self.is_cached:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            pixels = self.transform(self.image.open(file).convert("RGB"))
        with self.loaded.get_lock():
            self.loaded.value += 1
        return pixels, index % 1000


def resnet(
    bench: Bench, workers: int, fetch: Callable[[], object] = lambda: None, is_cached: bool = True
) -> Step:
    """Counts images as they are loaded, since workers hand over their batches in bursts."""
    torch, images = bench.torch, Images(bench.folder, fetch, is_cached)
    with torch.device("cuda"):
        model = importlib.import_module("torchvision.models").resnet50()
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def learn(pixels: Any, labels: Any) -> None:
        pixels = pixels.to("cuda", non_blocking=True).to(memory_format=torch.channels_last)
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(pixels), labels.to("cuda"))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    # Before the workers start, so that they cannot fill their queues while kernels load.
    learn(torch.zeros(BATCH_IMAGES, 3, 224, 224), torch.zeros(BATCH_IMAGES, dtype=torch.long))
    loader = torch.utils.data.DataLoader(images, BATCH_IMAGES, num_workers=workers, pin_memory=True)
    batches, counted = iter(loader), 0

    def step() -> float:
        nonlocal counted
        learn(*next(batches))
        before, counted = counted, images.loaded.value
        return float(counted - before)

    step()
    return step


def llama(bench: Bench) -> Any:
    """1.1 billion parameters, which are 2 GiB."""
    transformers = importlib.import_module("transformers")
    config = transformers.LlamaConfig(
        hidden_size=2048, intermediate_size=8192, num_hidden_layers=16, num_key_value_heads=8
    )
    with bench.torch.device("cuda"):
        return transformers.LlamaForCausalLM(config).bfloat16()


def generating(bench: Bench) -> Step:
    torch, model, tokens = bench.torch, llama(bench).eval(), 16
    prompt = torch.randint(1000, (1, 32), device="cuda")

    def step() -> float:
        model.generate(prompt, min_new_tokens=tokens, max_new_tokens=tokens, pad_token_id=0).cpu()
        return tokens

    step()
    return step


def serving(bench: Bench) -> Step:
    torch, model = bench.torch, llama(bench).eval()
    request = torch.randint(1000, (4, 1024), device="cuda")

    def step() -> float:
        bench.pause(partial(time.sleep, 0.4))
        with torch.no_grad():
            model(request, use_cache=False).logits[0, -1].argmax().item()
        return 1

    step()
    return step


def training(bench: Bench, model: Any = None) -> Step:
    torch, model = bench.torch, model or llama(bench)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    tokens = torch.randint(32000, (6, 1024), device="cuda")

    def step() -> float:
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        return float(tokens.numel())

    step()
    return step


def resting(bench: Bench, share: float, steps: int) -> Step:
    """Sleeps for `share` of the time, after every so many steps."""
    train = training(bench)

    def step() -> float:
        start = time.monotonic()
        tokens = sum(train() for _ in range(steps))
        bench.pause(partial(time.sleep, (time.monotonic() - start) * share / (1 - share)))
        return tokens

    return step


def checkpointing(bench: Bench) -> Step:
    model = llama(bench)
    train = training(bench, model)

    def save() -> None:
        with open(bench.folder / "checkpoint", "wb") as file:
            bench.torch.save(model.state_dict(), file)
            os.fsync(file.fileno())

    def step() -> float:
        tokens = sum(train() for _ in range(30))
        bench.pause(save)
        return tokens

    return step


def hanging(bench: Bench) -> Step:
    torch, train = bench.torch, training(bench)
    hangs_at = time.monotonic() + bench.seconds / 2

    def spin() -> None:
        torch.cuda._sleep(1_000_000_000)
        torch.cuda.synchronize()

    def step() -> float:
        if time.monotonic() < hangs_at:
            return train()
        bench.pause(spin)
        return 0

    return step


def lone_rank(bench: Bench) -> Step:
    """Two ranks can share a GPU if each has its own `NCCL_HOSTID`."""
    torch, rank = bench.torch, 0 if os.fork() else 1
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    store = f"file://{bench.folder}/ranks"
    torch.distributed.init_process_group("nccl", init_method=store, rank=rank, world_size=2)
    gradients = torch.zeros(1 << 24, device="cuda")
    torch.distributed.all_reduce(gradients)
    torch.cuda.synchronize()
    if rank == 1:
        sum(itertools.count())
    torch.distributed.all_reduce(gradients)
    # It spins as a synchronisation would, but returns so that the job can end.
    return lambda: float(torch.cuda.current_stream().query())


def scoring(bench: Bench) -> Step:
    """Has more workers than it needs, and works out a metric in Python after each step."""
    learn = resnet(bench, workers=8)

    def step() -> float:
        learn()
        sum(number * number for number in range(4_000_000))
        return BATCH_IMAGES

    return step


def beside_others(bench: Bench) -> Step:
    """Programs that are not the job's own take its CPUs."""
    # Their shell ends at once, so they do not descend from the job. They end with its group.
    for _ in range(2 * len(os.sched_getaffinity(0))):
        subprocess.run("while :; do :; done &", shell=True, check=True)
    return resnet(bench, workers=8)


def swapping_layers(bench: Bench) -> Step:
    """Keeps its weights on the host, and copies each layer in before it is used."""
    torch = bench.torch
    layers = torch.zeros(4, 8192, 8192, dtype=torch.bfloat16).pin_memory()
    tokens = torch.randn(64, 8192, device="cuda", dtype=torch.bfloat16)

    def step() -> float:
        x = tokens
        for layer in layers:
            x = x @ layer.to("cuda", non_blocking=True)
        x.sum().item()
        return float(len(tokens))

    step()
    return step


def products(bench: Bench, precision: str) -> Step:
    torch, times = bench.torch, 40
    a, b = torch.randn(2, SIDE, SIDE, device="cuda")
    if precision == "fp8":
        a, b = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn).t()
        one = torch.ones((), device="cuda")
        multiply = partial(torch._scaled_mm, a, b, one, one, out_dtype=torch.bfloat16)
    else:
        torch.backends.cuda.matmul.allow_tf32 = True
        multiply = partial(torch.mm, a, b)

    def step() -> float:
        for _ in range(times):
            multiply()
        torch.cuda.synchronize()
        return 2.0 * SIDE**3 * times

    return step


def loader(what: str, cause: str, workers: int, limits: Limits | None, **how: Any) -> LosingJob:
    prepare = partial(resnet, workers=workers, **how)
    return LosingJob(f"ResNet-50 from JPEG files, {what}", prepare, "images", (cause,), limits)


LOSING_JOBS = {
    "workers_2": loader("2 workers", "workers", 2, None)._replace(is_whole=True),
    "workers_12": loader("12 workers", "workers", 12, Limits())._replace(
        fixes=("workers_2", "workers_0")
    ),
    "cpus_2": loader("12 workers on 2 CPUs", "cpu_shortage", 12, Limits(cpus=2)),
    "cpus_15": loader("12 workers on 15 CPUs", "workers", 12, Limits(cpus=15))._replace(
        fixes=("cpus_2",)
    ),
    "quota_2": loader("12 workers under a quota of 2 CPUs", "cpu_quota", 12, Limits(quota=2)),
    "quota_15": loader(
        "12 workers under a quota of 15 CPUs", "workers", 12, Limits(quota=15)
    )._replace(fixes=("quota_2",)),
    "slow_disk": loader(
        "8 workers on a disk held to 300 reads a second",
        "storage",
        8,
        Limits(reads_per_second=300),
        is_cached=False,
    ),
    "remote_store": loader(
        "4 workers that sleep 10 ms for each file",
        "asleep",
        4,
        None,
        fetch=partial(time.sleep, 0.01),
    ),
    "decoders": loader(
        "3 workers that start a program for each file",
        "workers",
        3,
        None,
        fetch=partial(subprocess.run, [sys.executable, "-IS", "-c", "pass"], check=True),
    ),
    "workers_32": loader("32 workers on 16 CPUs", "cpu_shortage", 32, Limits(cpus=16)),
    "neighbours": LosingJob(
        "ResNet-50 from JPEG files, 8 workers beside other programs that fill every CPU",
        beside_others,
        "images",
        ("cpu_shortage",),
    ),
    "scoring": LosingJob(
        "ResNet-50 from JPEG files, with a metric in Python after each step",
        scoring,
        "images",
        ("main_process",),
    ),
    "workers_0": loader("no workers", "main_process", 0, None),
    "generate": LosingJob(
        "Llama generating one token at a time", generating, "tokens", ("main_process",)
    ),
    "quiet_server": LosingJob("Llama serving few requests", serving, "requests", ("asleep",)),
    "train": LosingJob("Llama training, well fed", training, "tokens", (), is_whole=True),
    "resting": LosingJob(
        "Llama training, resting 40% of the time",
        partial(resting, share=0.4, steps=1),
        "tokens",
        ("asleep",),
    ),
    "pauses": LosingJob(
        "Llama training, with pauses of seconds that take 43%",
        partial(resting, share=0.43, steps=20),
        "tokens",
        ("asleep",),
    ),
    "checkpoints": LosingJob(
        "Llama training, saving 2 GiB after every 30 steps",
        checkpointing,
        "tokens",
        ("main_process", "storage"),
        Limits(),
        is_whole=True,
    ),
    "hang": LosingJob(
        "Llama training for half the time, then spinning", hanging, "tokens", ("spinning",)
    ),
    "offloading": LosingJob(
        "Layers that are copied from the host for each use",
        swapping_layers,
        "tokens",
        ("transfers",),
    ),
    "tf32": LosingJob(
        "TF32 products", partial(products, precision="tf32"), "FLOP", (), is_whole=True
    ),
    "fp8": LosingJob("FP8 products", partial(products, precision="fp8"), "FLOP", (), is_whole=True),
    "lone_rank": LosingJob(
        "Two NCCL ranks, one of which never joins", lone_rank, "collectives", ("spinning",)
    ),
}
