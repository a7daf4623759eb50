#include "api/attention_operator.hpp"
#include "api/spans.hpp"
#include "kernels/fixture.hpp"

namespace keel::testing {
namespace {

using operators::Operator;
using operators::OperatorCall;

/// The separate passes of torch.ops.keel, on the kernels against the reference.
class OperatorKernels : public Kernels {
 protected:
  [[nodiscard]] OperatorCall random_call(Operator which, int64_t batch, int64_t queries, int64_t keys,
                                         const std::optional<at::Tensor>& cu_seqlens = std::nullopt) const {
    const auto random = [&](int64_t length, int64_t heads) {
      return at::randn({batch, length, heads, 32}, device).to(at::kBFloat16);
    };
    OperatorCall call{which, {random(queries, 2)}, {.selected = 3, .window = 40}, cu_seqlens, 0.3};
    for (size_t i = 0; i < 2 * call.branches(); ++i) call.inputs.push_back(random(keys, 1));
    if (which == Operator::selected_attention) call.shape.choice = ops::Choice::heads;
    if (!call.has_gates()) return call;
    for (const size_t i : {1, 2}) call.inputs[i] = operators::span_means(call.inputs[i], call.shape, cu_seqlens);
    call.inputs.push_back(at::rand({batch, queries, 2, 3}, device));
    return call;
  }

  /// With three blocks, all are fixed, so no near-tie can set the two apart.
  static void expect_agreement_on(const OperatorCall& call) {
    const auto run = [&](const ops::Tensors& inputs) {
      OperatorCall own = call;
      own.inputs = inputs;
      return ops::Tensors{operators::attention(own)};
    };
    const ops::Disagreement found = ops::compare(call.inputs, run, run);  // The second gets fp32, so is the reference.
    EXPECT_LT(found.error, ops::kKernelTolerance) << call.name() << ", " << found.where;

    const auto shapes = [](const ops::Tensors& tensors) {
      Strings texts;
      for (const at::Tensor& x : tensors) texts.push_back(concat(x.dtype(), x.sizes(), x.is_contiguous()));
      return texts;
    };
    EXPECT_EQ(shapes(operators::forward_pass(call)), shapes(operators::fake_forward_pass(call)));
  }
};

TEST_P(OperatorKernels, ShortAndLongSequencesWithAScale) {
  for (const Operator which : {Operator::window_attention, Operator::sparse_attention, Operator::selected_attention}) {
    for (const int64_t length : {20, 403}) expect_agreement_on(random_call(which, 2, length, length));
  }
}

TEST_P(OperatorKernels, PackedDocuments) {
  const at::Tensor cu_seqlens = at::tensor({0, 1, 1, 70, 420}, at::kInt).to(device);
  for (const Operator which : {Operator::window_attention, Operator::sparse_attention, Operator::selected_attention})
    expect_agreement_on(random_call(which, 1, 420, 420, cu_seqlens));
}

TEST_P(OperatorKernels, QueriesShorterThanTheirKeys) {
  for (const Operator which : {Operator::window_attention, Operator::sparse_attention, Operator::selected_attention}) {
    for (const int64_t queries : {1, 37}) {
      const OperatorCall call = random_call(which, 2, queries, 203);
      expect_agreement_on(call);
      const at::NoGradGuard as_in_decoding;
      expect_agreement_on(call);
    }
  }
}

KEEL_ON_KERNELS(OperatorKernels);

}  // namespace
}  // namespace keel::testing
