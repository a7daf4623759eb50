"""keel.nn.NativeSparseAttention. package_transformers_test.py compares it with keel's own layer."""

# mypy: disable-error-code=import-not-found

import unittest
from typing import Any

import torch
from keel.nn import KvCache, NativeSparseAttention
from torch._dynamo.testing import CompileCounterWithBackend


class Cpu(unittest.TestCase):
    device = "cpu"
    dtype = torch.float32
    tolerance = 1e-5
    backend = "aot_eager"

    def setUp(self) -> None:
        torch.manual_seed(1)
        torch.compiler.reset()
        # Three blocks are always the fixed ones, so no near-tie can set two results apart.
        options: dict[str, Any] = {"selected": 3, "window": 40, "qk_norm": True, "compression": "mlp"}
        self.layer = NativeSparseAttention(48, 4, 2, 32, **options).to(self.device, self.dtype)
        self.x = torch.randn(2, 300, 48, device=self.device, dtype=self.dtype)

    def assert_close(self, found: Any, expected: Any) -> None:
        self.assertEqual(found.shape, expected.shape)
        self.assertLess((found - expected).float().norm().item(), self.tolerance * expected.float().norm().item())

    def test_every_weight_learns_at_any_length(self) -> None:
        for length in (5, 300):
            gradients = torch.autograd.grad(self.layer(self.x[:, :length]).sum(), list(self.layer.parameters()))
            for (name, _), gradient in zip(self.layer.named_parameters(), gradients, strict=True):
                self.assertEqual(bool(gradient.any()), length > 32 or "compress" not in name, name)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def test_decoding_from_the_cache(self) -> None:
        cache = KvCache()
        pieces = [self.layer(piece, cache=cache) for piece in self.x.split([30, 1, 1, 1, 222, 1, 1, 43], 1)]
        self.assert_close(torch.cat(pieces, 1), self.layer(self.x))
        self.assertEqual(cache.length, 300)
        with self.assertRaisesRegex(ValueError, "^cache"):
            self.layer(self.x[:1], cache=cache)

    def test_packed_and_padded_documents_are_computed_as_if_alone(self) -> None:
        documents = self.x[:1, :77], self.x[:1, 77:]
        alone = [self.layer(document) for document in documents]
        offsets = torch.tensor([0, 77, 300], device=self.device)
        self.assert_close(self.layer(self.x[:1], cu_seqlens=offsets), torch.cat(alone, 1))
        mask = torch.arange(300, device=self.device) >= torch.tensor([[77], [300]], device=self.device)
        self.assert_close(self.layer(self.x, mask=mask)[:1, 77:], alone[1])

    def test_compiles_whole_with_changing_lengths(self) -> None:
        counter = CompileCounterWithBackend(self.backend)
        compiled = torch.compile(self.layer, fullgraph=True, backend=counter)
        for length in (100, 131, 256):
            x = self.x[:, :length].clone().requires_grad_()
            found, expected = compiled(x), self.layer(x)
            self.assert_close(found, expected)
            self.assert_close(*(torch.autograd.grad(out.square().sum(), x)[0] for out in (found, expected)))
        self.assertEqual(counter.frame_count, 2)

    def test_by_default_it_chooses_blocks_by_their_keys(self) -> None:
        def output(**options: Any) -> Any:
            torch.manual_seed(2)
            return NativeSparseAttention(48, 4, 2, 32, selected=4, **options).to(self.x)(self.x.repeat(1, 2, 1))

        self.assertTrue(output().equal(output(choice="keys")))
        self.assertFalse(output().equal(output(choice="compressed")))

    def test_the_meta_device(self) -> None:
        with torch.device("meta"):
            self.assertEqual(NativeSparseAttention(64, 2)(torch.empty(3, 99_999, 64)).shape, (3, 99_999, 64))

    def test_a_bad_argument_is_named(self) -> None:
        for name, call in [
            ("^x", lambda: self.layer(self.x[0])),
            ("^mask", lambda: self.layer(self.x, mask=self.x[..., 0])),
            ("^cu_seqlens", lambda: self.layer(self.x, cu_seqlens=torch.tensor([0, 300], device=self.device))),
            ("kv_heads=3", lambda: NativeSparseAttention(48, 4, 3)),
            ("head_size=5", lambda: NativeSparseAttention(20, 4)),
        ]:
            with self.subTest(name), self.assertRaisesRegex((ValueError, RuntimeError), name):
                call()  # type: ignore[no-untyped-call]


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class Gpu(Cpu):
    device = "cuda"
    dtype = torch.bfloat16
    tolerance = 1e-2
    backend = "inductor"
