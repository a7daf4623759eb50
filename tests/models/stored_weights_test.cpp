#include "models/import/stored_weights.hpp"

#include "core/process.hpp"
#include "nn/safetensors.hpp"
#include "support/tensors.hpp"

namespace keel::testing {
namespace {

class StoredWeights : public ::testing::Test {
 protected:
  models::StoredWeights open(const nn::TensorMap& tensors) {
    folder.write("model.safetensors", nn::to_safetensors(tensors));
    return {folder.path(), [](const std::string& name) { return name == "unused" ? "" : name; }};
  }

  TempFolder folder;
  at::Tensor narrow = at::randn({2, 3}).to(at::kBFloat16);
};

TEST_F(StoredWeights, KeepTheirTypeUnlessThatWouldRound) {
  models::StoredWeights stored = open({{"q", narrow}, {"k", -narrow}, {"norm", narrow}, {"unused", narrow}});
  const at::Tensor stacked = stored.take({"qk", {{"q", 2}, {"k", 2}}}, {4, 3}).read();
  EXPECT_EQ(stacked.scalar_type(), at::kBFloat16);
  EXPECT_TRUE(stacked.equal(at::cat({narrow, -narrow})));
  EXPECT_TRUE(stored.take({"norm", {{"norm", 3}}, true, 1}, {3, 2}).read().equal(narrow.t().to(at::kFloat) + 1));
  EXPECT_NO_THROW(stored.require_all_taken());
}

TEST_F(StoredWeights, WhatIsMissingMisshapenNotFiniteOrSpareIsNamed) {
  models::StoredWeights stored = open({{"a", narrow}, {"b", narrow / 0}, {"c", narrow}});
  const auto refusal = [&](const char* name, int64_t rows) {
    return error_of([&] { stored.take({name, {{name, rows}}}, {rows, 3}); });
  };
  EXPECT_THAT(refusal("z", 2), HasSubstr("lacks the tensor 'z'"));
  EXPECT_THAT(refusal("a", 4), HasSubstr("[4, 3]"));
  EXPECT_THAT(refusal("b", 2), HasSubstr("'b' is not finite"));
  EXPECT_THAT(error_of([&] { stored.require_all_taken(); }), HasSubstr("'c'"));
}

}  // namespace
}  // namespace keel::testing
