#include "chem/descriptors.hpp"
#include "support/jobs.hpp"

namespace keel::testing {
namespace {

TEST(PropertyLoss, IgnoresWhatStandsInAGap) {
  const Trial trial("task: property_model\ndata: {synthetic_rows: 200}\nmodel: {trees: 0, width: 16}");
  const auto loss = [&](double filler) {
    nn::Batch batch = trial.step.host_batch(1);
    EXPECT_TRUE(batch.at("has_value").all().item<bool>());
    batch.at("has_value")[0].fill_(false);
    batch.at("values")[0].fill_(filler);
    const at::Tensor value = trial.job.task->forward(trial.prepared(batch), trial.job.runtime.pass(false)).loss;
    return at::cat({value.view({1}), trial.gradients(value).at(0).flatten()});
  };
  EXPECT_TRUE(loss(0).equal(loss(NAN)));
}

}  // namespace
}  // namespace keel::testing
