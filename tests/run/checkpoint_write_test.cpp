#include "run/checkpoint_write.hpp"

#include "core/process.hpp"
#include "support/tensors.hpp"

namespace keel::testing {
namespace {

using BackgroundWrite = OnEachDevice;
KEEL_ON_EACH_DEVICE(BackgroundWrite);

TEST_P(BackgroundWrite, KeepsEveryValueAsItWasAtTheStart) {
  const at::TensorOptions integers = at::dtype(at::kInt).device(GetParam());
  const nn::TensorMap tensors{{"several_pieces", at::arange((40 << 20) + 3, integers)},
                              {"transposed", at::arange(35, integers).view({5, 7}).to(at::kBFloat16).t()},
                              {"scalar", at::full({}, 7, integers.dtype(at::kLong))},
                              {"empty", at::empty({0, 3}, integers)}};
  nn::TensorMap before;
  for (const auto& [name, tensor] : tensors) before[name] = tensor.clone().cpu();

  const TempFolder folder;
  run::CheckpointWrite write(folder / "step-0", {.model = tensors});
  for (const auto& [name, tensor] : tensors) tensor.zero_();
  write.wait();
  const nn::TensorMap stored = run::read_checkpoint(folder / "step-0", run::CheckpointParts::all).model.read_all();
  for (const auto& [name, tensor] : before) EXPECT_TRUE(stored.at(name).equal(tensor)) << name;
}

}  // namespace
}  // namespace keel::testing
