"""benchmarks/ on the CPU: that each baseline computes what its name says."""
# mypy: disable-error-code="import-not-found"

import contextlib
import importlib.util
import io
import json
import math
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "benchmarks"))
if importlib.util.find_spec("torch") is None:
    download = subprocess.check_output([ROOT / "scripts/find-libtorch", "--download-folder"], text=True)
    sys.path.append(download.strip())
try:
    import torch
except (ImportError, OSError) as error:
    raise unittest.SkipTest(f"the baselines need PyTorch: {error}") from error

import attention  # noqa: E402
import baselines  # noqa: E402
import forecasting  # noqa: E402
import formula_decoder  # noqa: E402
import language_model  # noqa: E402
import pretraining  # noqa: E402
from harness import Bench, CheckError, TrainingStep  # noqa: E402
from torch.nn.attention.flex_attention import create_block_mask  # noqa: E402


class Baselines(unittest.TestCase):
    def setUp(self) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(1)
        self.bench = Bench("cpu")

    def lines_of(self, suite: str) -> list[dict[str, object]]:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            baselines.SUITES[suite](self.bench)
        self.assertEqual(self.bench.failed, [])
        return [json.loads(line) for line in printed.getvalue().splitlines()]

    def test_suites_print_the_fields_that_compare_speed_reads(self) -> None:
        for suite, cases, fields in [
            ("ceilings", 1, {"card", "matmul_tflops"}),
            ("attention", 1, {"peer", "shape", "fwd_bwd_ms"}),
            ("flash2", 1, {"peer", "shape", "fwd_bwd_ms"}),
            ("lm", 1, {"peer", "tokens", "step_ms"}),
            ("vae", 4, {"peer", "batch", "step_ms"}),
        ]:
            self.assertEqual([fields - line.keys() for line in self.lines_of(suite)], [set()] * cases, suite)

    @unittest.skipIf(importlib.util.find_spec("jax") is None, "needs JAX")
    def test_the_window_through_jax_passes_its_check(self) -> None:
        self.assertEqual([line["peer"] for line in self.lines_of("window-cudnn")], ["window/xla"])

    def test_a_failed_case_is_named_and_the_next_runs(self) -> None:
        model = torch.nn.Linear(1, 1)
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            for label, factor in [("first", math.nan), ("second", math.inf)]:
                with self.bench.case(label):
                    step = TrainingStep(self.bench, model, (model.bias.sum() * factor).clone)
                    step()
                    step.last_loss()
        self.assertEqual(self.bench.failed, ["first", "second"])
        self.assertIn("the loss is nan", printed.getvalue())

    def test_forecasts_are_timed_and_their_cache_is_exact(self) -> None:
        self.assertEqual([line["series"] for line in self.lines_of("forecast")], [1, 7, 6])
        stack, x = forecasting.Stack(forecasting.TINY, 2), torch.randn(2, 5, forecasting.TINY.width)
        cache: forecasting.Cache = []
        stack(x[:, :4], cache, 0, 5)
        torch.testing.assert_close(stack(x[:, 4:], cache, 4), stack(x)[:, 4:])

    def test_a_step_lowers_the_loss(self) -> None:
        model = torch.nn.Linear(1, 1)
        step = TrainingStep(self.bench, model, lambda: model.bias.sum())
        step()
        before = step.last_loss()
        step()
        self.assertAlmostEqual(step.last_loss(), before - 1e-4, delta=2e-6)

    def test_the_reference_averages_the_window_under_equal_scores(self) -> None:
        v = torch.arange(5.0).view(1, 5, 1, 1)
        self.assertEqual(attention.reference(0 * v, v, v, 2).flatten().tolist(), [0, 0.5, 1.5, 2.5, 3.5])

    def test_the_check_takes_flex_attention_and_refuses_dense_attention_and_nan(self) -> None:
        shape = attention.CPU_SHAPES[0]
        q, k, v, _ = (torch.randn(size) for size in shape.sizes())
        out = attention.flex_window(shape.tokens, "cpu")(q, k, v)
        torch.testing.assert_close(out, attention.reference(q, k, v, attention.WINDOW))
        attention.check(out, q, k, v, attention.WINDOW)
        for wrong in (attention.dense(q, k, v), out * math.nan):
            with self.assertRaises(CheckError):
                attention.check(wrong, q, k, v, attention.WINDOW)

    def test_the_block_mask_is_the_one_that_pytorch_builds(self) -> None:
        own = attention.window_block_mask(1024, "cpu")
        built = create_block_mask(attention.in_window, None, None, 1024, 1024, "cpu")
        self.assertEqual(own.seq_lengths, built.seq_lengths)
        for name in ("kv_num_blocks", "kv_indices", "q_num_blocks", "q_indices"):
            for field in (name, "full_" + name):
                torch.testing.assert_close(getattr(own, field), getattr(built, field), check_stride=True, msg=field)

    def test_the_language_model_has_the_parameters_of_keels(self) -> None:
        with torch.device("meta"):
            model = language_model.LanguageModel(language_model.GPU_SIZES)
        self.assertEqual(sum(parameter.numel() for parameter in model.parameters()), 73_550_592)

    def test_the_language_model_is_causal_and_sees_relative_positions(self) -> None:
        model = language_model.LanguageModel(language_model.CPU_SIZES)
        table = language_model.rope_table(20, language_model.CPU_SIZES.head_size, "cpu")
        ids = torch.randint(256, (2, 10))
        logits = model(ids, table[:, :10])
        torch.testing.assert_close(model(ids[:, :6], table[:, :6]), logits[:, :6])
        torch.testing.assert_close(model(ids, table[:, 10:]), logits)
        self.assertFalse(torch.allclose(model(ids, table[:, ::2]), logits, atol=1e-3))

    def test_the_pretraining_peer_has_the_model_and_the_recipe_of_the_config(self) -> None:
        config = (ROOT / "configs/lm-fast.yaml").read_text()
        for key, value in {**pretraining.GPU_SIZES._asdict(), **pretraining.Recipe()._asdict()}.items():
            self.assertEqual(float(config.split(f" {key}: ")[1].split()[0]), value, key)
        with torch.device("meta"):
            model = pretraining.Model(pretraining.GPU_SIZES, 49_152)
        self.assertEqual(sum(parameter.numel() for parameter in model.parameters()), 49_293_824)
        shares = [pretraining.Recipe().lr_share(step) for step in (1, 20, 500, 750, 1000)]
        self.assertEqual(shares, [0.05, 1, 1, 0.5, 0])

    def test_the_pretraining_peer_learns_a_shard_and_validates_every_token(self) -> None:
        ids = [1, 2, 3, 4, 40_000] * 60
        header = struct.pack("<8sIIQqq", b"\x89KEELTOK", 1, 16, len(ids), 49_152, -1).ljust(128, b"\0")
        with tempfile.NamedTemporaryFile() as file:
            file.write(header + struct.pack(f"<{len(ids)}H", *ids))
            file.flush()
            shard = pretraining.read_shard(Path(file.name))
        self.assertEqual((shard.ids.tolist(), shard.vocabulary), (ids, 49_152))
        small = pretraining.Shard(shard.ids % 5, 5)
        recipe = pretraining.Recipe(steps=30, batch_size=4, sequence_length=16, lr=0.02, warmup_steps=2)
        self.bench.backend = "eager"
        result = pretraining.pretrain(self.bench, small, small, recipe, seed=1)
        self.assertEqual(result["validation_tokens"], len(ids) - 1)
        self.assertLess(result["val_loss"], 0.1 * math.log(5))

    def test_rerunning_prefixes_feeds_the_true_or_the_predicted_tokens(self) -> None:
        sizes = formula_decoder.CPU_SIZES
        decoder = formula_decoder.Decoder(sizes)
        truth = torch.randint(formula_decoder.VOCABULARY, (3, sizes.tokens))
        memory = torch.randn(3, sizes.memory_tokens, sizes.width)
        torch.testing.assert_close(formula_decoder.rerun_prefixes(decoder, truth, memory, 1), decoder(truth, memory))
        free = formula_decoder.rerun_prefixes(decoder, truth, memory, 0)
        predicted = torch.column_stack([truth[:, 0], free.argmax(2)[:, :-1]])
        torch.testing.assert_close(free, decoder(predicted, memory))
