"""The package's operators as PyTorch's tools see them. torch_ops_test.py compares them with their formulas."""

# mypy: disable-error-code=import-not-found

import itertools
import unittest
from typing import Any

import keel
import torch
from support import BUILD
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

SIZES: dict[str, Any] = {"selected": 4, "window": 40}


def window(q: Any, k: Any, v: Any, _: Any, **options: Any) -> Any:
    return keel.window_attention(q, k, v, 40, **options)


def sparse(q: Any, k: Any, v: Any, gates: Any, **options: Any) -> Any:
    k_spans, v_spans = (keel.compress(x, cu_seqlens=options.get("cu_seqlens")) for x in (k, v))
    return keel.sparse_attention(q, k_spans, v_spans, k, v, k, v, gates, **SIZES, **options)


def selected(q: Any, k: Any, v: Any, _: Any, **options: Any) -> Any:
    """Three blocks are always the fixed ones, so no near-tie can set two results apart."""
    return keel.selected_attention(q, k, v, selected=3, **options)


ATTENTIONS: tuple[Any, ...] = (window, sparse, selected)


class Cpu(unittest.TestCase):
    device = "cpu"
    dtype = torch.float32
    tolerance = 1e-5

    def setUp(self) -> None:
        torch.manual_seed(1)
        torch.compiler.reset()

    def inputs(self, length: int, batch: int = 2, device: str | None = None) -> list[Any]:
        """q, k, v and gates."""
        heads = [torch.randn(batch, length, n, 32, device=device or self.device, dtype=self.dtype) for n in (4, 2, 2)]
        return [x.requires_grad_() for x in (*heads, torch.rand(batch, length, 4, 3, device=device or self.device))]

    def offsets(self, *values: int) -> Any:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def assert_same(self, found: Any, expected: Any, inputs: list[Any]) -> None:
        """The results and their gradients, in the Euclidean norm."""
        self.assertEqual((found.shape, found.dtype), (expected.shape, expected.dtype))
        direction = torch.randn_like(found)
        ours, theirs = (
            (x, *torch.autograd.grad(x, inputs, direction, materialize_grads=True)) if inputs else (x,)
            for x in (found, expected)
        )
        for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            error, size = (a.double() - b.double()).norm().item(), b.double().norm().item()
            self.assertLessEqual(error, self.tolerance * size, f"tensor {index}")

    def test_opcheck(self) -> None:
        ops = torch.ops.keel
        q, k, v, gates = self.inputs(140, batch=1)
        packed = {"cu_seqlens": self.offsets(0, 45, 140), "scale": 0.3}
        spans, packed_spans = (
            [keel.compress(x.detach(), cu_seqlens=offsets).requires_grad_() for x in (k, v)]
            for offsets in (None, packed["cu_seqlens"])
        )
        last = [x.detach()[:, -3:].clone().requires_grad_() for x in (q, gates)]
        for index, (operator, args, kwargs) in enumerate(
            [
                (ops.window_attention, (q, k, v, 40), {}),
                (ops.window_attention, (last[0].detach(), k.detach(), v.detach(), 40), {}),
                (ops.sparse_attention, (q, *spans, k, v, k, v, gates), SIZES),
                (ops.sparse_attention, (q, *packed_spans, k, v, k, v, gates), SIZES | packed),
                (ops.sparse_attention, (last[0], *spans, k, v, k, v, last[1]), SIZES),
                (ops.selected_attention, (q, k, v), {"selected": 3} | packed),
                (ops.choose_blocks, (q, *spans), {"selected": 3}),
                (ops.compress, (k,), {}),
                (ops.spans, (k,), {"cu_seqlens": packed["cu_seqlens"]}),
            ]
        ):
            with self.subTest(index):
                self.assertEqual(set(torch.library.opcheck(operator.default, args, kwargs).values()), {"SUCCESS"})

    def test_one_compiled_graph_serves_every_further_length(self) -> None:
        for attention in ATTENTIONS:
            counter = CompileCounterWithBackend("inductor")
            compiled = torch.compile(attention, fullgraph=True, backend=counter)
            for length in (100, 131, 256, 700):
                x = self.inputs(length)
                self.assert_same(compiled(*x), attention(*x), x)
            self.assertEqual(counter.frame_count, 2)

    def test_activation_checkpointing(self) -> None:
        x = self.inputs(150)
        for attention in ATTENTIONS:
            self.assert_same(checkpoint(attention, *x, use_reentrant=False), attention(*x), x)
        checkpoint(sparse, *x, use_reentrant=True).sum().backward()
        for found, expected in zip(x, torch.autograd.grad(sparse(*x).sum(), x), strict=True):
            self.assert_same(found.grad, expected, [])

    def test_the_meta_device(self) -> None:
        x = self.inputs(70_000, device="meta")
        for attention in ATTENTIONS:
            out = attention(*x)
            self.assertEqual((out.shape, out.device.type), (x[0].shape, "meta"))
            self.assertEqual(torch.autograd.grad(out.sum(), x[1])[0].shape, x[1].shape)

    def test_autocast_casts_as_it_does_for_pytorchs_attention(self) -> None:
        types = torch.float32, torch.bfloat16, torch.bfloat16, torch.float32
        x = [part.detach().to(dtype).requires_grad_() for part, dtype in zip(self.inputs(70), types, strict=True)]
        for attention in ATTENTIONS:
            with torch.autocast(self.device, torch.bfloat16):
                found, double = attention(*x), attention(*(part.double() for part in x))
            self.assert_same(found, attention(x[0].bfloat16(), *x[1:]), x)
            self.assertEqual((found.dtype, double.dtype), (torch.bfloat16, torch.float64))

    def test_packed_documents_are_computed_as_if_alone(self) -> None:
        ends = (0, 1, 1, 77, 470, 500)
        x = self.inputs(500, batch=1)
        documents = [[part[:, start:end] for part in x] for start, end in itertools.pairwise(ends) if end > start]
        for attention in ATTENTIONS:
            expected = torch.cat([attention(*document) for document in documents], 1)
            self.assert_same(attention(*x, cu_seqlens=self.offsets(*ends)), expected, x)
        k_spans, v_spans = (torch.cat([keel.compress(document[i]) for document in documents], 1) for i in (1, 2))
        q, k, v, gates = x
        found = keel.sparse_attention(
            q, k_spans, v_spans, k, v, k, v, gates, **SIZES, cu_seqlens=self.offsets(*ends).long()
        )
        self.assert_same(found, sparse(*x, cu_seqlens=self.offsets(*ends)), x)

    def test_each_head_reads_the_blocks_with_its_own_best_keys(self) -> None:
        q, k, v, _ = (x.detach() for x in self.inputs(640, batch=1))
        best = [2, 5, 7, 3]
        for head, block in enumerate(best):
            k[0, 64 * block + 9, head // 2] = q[0, -1, head]
        found = keel.selected_attention(q, k, v, selected=4)[0, -1]
        for head, block in enumerate(best):
            keys, values = (x[0, :, head // 2].view(10, 64, 32)[[0, block, 8, 9]].flatten(0, 1).float() for x in (k, v))
            expected = (keys @ q[0, -1, head].float() / 32**0.5).softmax(0) @ values
            self.assert_same(found[head].float(), expected, [])

    def test_scale(self) -> None:
        q, *rest = x = self.inputs(400)
        for attention in ATTENTIONS:
            self.assert_same(attention(*x, scale=2 / 32**0.5), attention(2 * q, *rest), x)

    def test_short_queries_are_those_of_the_last_tokens(self) -> None:
        q, k, v, gates = x = self.inputs(333)
        for attention, count in [(attention, count) for attention in ATTENTIONS for count in (1, 150)]:
            last = q[:, -count:], k, v, gates[:, -count:]
            self.assert_same(attention(*last), attention(*x)[:, -count:], x)
            with torch.inference_mode():
                self.assert_same(attention(*last), attention(*x)[:, -count:], [])

    def test_the_reference_has_a_second_derivative_for_short_sequences(self) -> None:
        x = torch.randn(1, 5, 1, 2, dtype=torch.float64, device=self.device, requires_grad=True)
        self.assertTrue(torch.autograd.gradgradcheck(lambda x: keel.window_attention(x, x, x, 3), x, nondet_tol=1e-12))
        x = self.inputs(200)
        (gradient,) = torch.autograd.grad(window(*x).sum(), x[0], create_graph=True)
        with self.assertRaisesRegex(RuntimeError, "not implemented"):
            gradient.sum().backward()

    def test_a_bad_argument_is_named(self) -> None:
        q, k, v, gates = self.inputs(100, batch=1)
        good: dict[str, Any] = {"q": q, "k_compressed": keel.compress(k), "v_compressed": keel.compress(v)}
        good |= {"k_selected": k, "v_selected": v, "k_window": k, "v_window": v, "gates": gates}
        bad: Any
        for name, x in good.items():
            for bad in (x[0], x.long(), x[:, :, :0], x.to("meta") if name != "q" else x[..., None]):
                with self.subTest(name), self.assertRaisesRegex(RuntimeError, f"^{name}"):
                    keel.sparse_attention(**good | {name: bad})
        for name, bad in [
            ("scale", 0.0),
            ("scale", float("nan")),
            ("window", 0),
            ("selected", 2),
            ("v_window", v[:, 1:]),
            ("k_selected", k[:, 1:]),
            *(
                ("cu_seqlens", self.offsets(*ends))
                for ends in ([0], [1, 100], [0, 99], [0, 70, 60, 100], [0, 999, 100])
            ),
            ("cu_seqlens", self.offsets(0, 100).float()),
            ("cu_seqlens", self.offsets(0, 100).to("meta")),
        ]:
            with self.subTest(name), self.assertRaisesRegex(RuntimeError, f"^{name}"):
                keel.sparse_attention(**good | {name: bad})
        with self.assertRaisesRegex(RuntimeError, "^k_compressed: expected the 4 spans of the documents"):
            keel.sparse_attention(**good, cu_seqlens=self.offsets(0, 50, 100))

    def test_the_library_may_also_be_loaded_by_its_path(self) -> None:
        x = self.inputs(70)
        expected = window(*x)
        torch.ops.load_library(BUILD / "libkeel.so")
        self.assertTrue(window(*x).equal(expected))


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class Gpu(Cpu):
    device = "cuda"
    dtype = torch.bfloat16
    tolerance = 1e-2

    def test_a_captured_graph_follows_its_inputs(self) -> None:
        for attention in ATTENTIONS:
            stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            with torch.cuda.stream(stream):
                x, offsets = self.inputs(900, batch=1), self.offsets(0, 100, 900)

                def step(attention: Any = attention, x: Any = x, offsets: Any = offsets) -> Any:
                    out = attention(*x, cu_seqlens=offsets) + attention(*x)
                    return out.detach(), torch.autograd.grad(out.square().sum(), x[0])[0]

                step()
                with torch.cuda.graph(graph, stream=stream):
                    captured = step()
                x[0].detach().normal_()
                offsets[1] = 333
                graph.replay()
                for found, expected in zip(captured, step(), strict=True):
                    self.assert_same(found, expected, [])
                offsets[1] = 999
                graph.replay()
                self.assertTrue(captured[0].isnan().all())

    def test_compiled_into_cuda_graphs(self) -> None:
        compiled = torch.compile(sparse, fullgraph=True, mode="reduce-overhead")
        for _ in range(4):
            x = self.inputs(900)
            self.assert_same(compiled(*x), sparse(*x), x)
