"""Timing and reporting for the baselines, by the method of `keel bench`."""
# mypy: disable-error-code="import-not-found"

import argparse
import gc
import json
import math
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

Work = Callable[[], object]


class CheckError(Exception):
    """A case computes something else than it should, so its time would mean nothing."""


class Bench:
    def __init__(self, device: str) -> None:
        self.device = device
        self.on_gpu = device == "cuda"
        self.dtype = torch.bfloat16 if self.on_gpu else torch.float32
        self.backend = "inductor" if self.on_gpu else "aot_eager"
        self.failed: list[str] = []
        if self.on_gpu:
            # The default stream cannot be captured, and autograd remembers the stream of each leaf. So all work,
            # captured or not, goes to one other stream.
            torch.cuda.set_stream(torch.cuda.Stream())

    @contextmanager
    def case(self, label: str) -> Iterator[None]:
        """Starts from empty caches and a fixed seed. A failure is printed and noted, and the next case still runs."""
        try:
            gc.collect()
            torch.manual_seed(0)
            if self.on_gpu:
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            yield
        except Exception:
            traceback.print_exc()
            self.failed.append(label)

    def report(self, **fields: str | float) -> None:
        print(json.dumps(fields), flush=True)

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=self.dtype)

    def compile_each(self, blocks: nn.ModuleList) -> None:
        """Equal blocks share one compiled graph, which is much quicker to build than one of the whole model."""
        for block in blocks:
            block.compile(dynamic=False, backend=self.backend)

    def memory(self) -> dict[str, float]:
        """The peak held in tensors during this case, which PyTorch counts only on a GPU."""
        return {"peak_gib": torch.cuda.max_memory_allocated() / 2**30} if self.on_gpu else {}

    def wall_ms(self, work: Work, warm_ups: int = 5, repeats: int = 15) -> float:
        """The median time on the wall clock, waiting for the device before and after each call."""

        def now() -> float:
            if self.on_gpu:
                torch.cuda.synchronize()
            return time.perf_counter()

        def once() -> float:
            start = now()
            work()
            return now() - start

        for _ in range(warm_ups):
            work()
        return 1e3 * statistics.median(once() for _ in range(repeats))

    def graphed(self, work: Work) -> Work:
        """`work` as one CUDA graph; on the CPU, `work` itself."""
        if not self.on_gpu:
            return work
        for _ in range(3):  # Compiling, planning and the optimizer's first allocations cannot be captured.
            work()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            work()
        replay: Work = graph.replay
        return replay

    def kernel_ms(self, work: Work) -> float:
        """Device time alone: `work` is captured, and the graph is replayed back to back for about 20 ms."""
        replay = self.graphed(work)
        return self.queued_ms(replay, min(max(int(20 / self.wall_ms(replay, 1, 1)), 1), 100))

    def queued_ms(self, work: Work, count: int) -> float:
        """The time of one among so many calls, with no wait between them."""

        def burst() -> None:
            for _ in range(count):
                work()

        return self.wall_ms(burst, 1, 7) / count


class TrainingStep:
    """Like keel's step: fp32 weights under bf16 autocast, gradients clipped to a norm of 1, and fused AdamW."""

    def __init__(self, bench: Bench, model: nn.Module, compute_loss: Callable[[], Tensor]) -> None:
        self.bench = bench
        self.compute_loss = compute_loss
        self.parameters = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self.parameters, lr=1e-4, fused=True, capturable=bench.on_gpu)
        self.loss = torch.full((), math.nan, device=bench.device)

    def __call__(self) -> None:
        self.optimizer.zero_grad()
        with torch.autocast(self.bench.device, torch.bfloat16, enabled=self.bench.on_gpu):
            loss = self.compute_loss()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.optimizer.step()
        self.loss.copy_(loss.detach())

    def last_loss(self) -> float:
        loss = float(self.loss)
        if not math.isfinite(loss):
            raise CheckError(f"the loss is {loss}")
        return loss


def run_suite(suites: Mapping[str, Callable[[Bench], None]], description: str | None) -> int:
    """Runs the suite that the command line names, and returns the exit code."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu runs tiny cases without one")
    bench = Bench(options.device)
    suites[options.suite](bench)
    if bench.failed:
        print(f"{parser.prog.removesuffix('.py')}: failed:", ", ".join(bench.failed), file=sys.stderr)
    return 1 if bench.failed else 0
