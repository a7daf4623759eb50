// A task without tokens, and the registry of a program that has no other: an MLP that learns sin(x0) + x1 * x2.

#include <ATen/ATen.h>

#include "commands/task_spec.hpp"
#include "core/random.hpp"
#include "nn/layers.hpp"
#include "train/task.hpp"

namespace keel::toy {
namespace {

constexpr int64_t kFeatures = 3;
constexpr int64_t kHeldOutRows = 100;

class Regression final : public train::Task {
 public:
  Regression(nn::Parameters parameters, int64_t width, int64_t infinite_row)
      : Task(std::move(parameters)),
        mlp_(parameters_, "mlp", {kFeatures, width, width, 1}),
        infinite_row_(infinite_row) {}

  [[nodiscard]] std::vector<train::Fault> faults() const override {
    return {{"nan-target", [](nn::Batch& batch) { batch.at("y")[0].fill_(NAN); }}};
  }

  std::string load_data() override { return "toy"; }
  void load_evaluation_data(const fs::path&, bool) override { throw InputError("the toy task reads no files"); }
  void write_files(const fs::path& folder) const override {
    write_file(folder / "function.txt", "sin(x0) + x1 * x2\n");
  }

  [[nodiscard]] nn::Batch train_batch(uint64_t, int64_t, int64_t first_row, int64_t rows) const override {
    return points(kHeldOutRows + first_row, rows);
  }
  [[nodiscard]] int64_t evaluation_rows(train::Split) const override { return kHeldOutRows; }
  [[nodiscard]] nn::Batch evaluation_batch(train::Split, int64_t first, int64_t rows) const override {
    return points(first, rows);
  }
  [[nodiscard]] std::string locate(const nn::Batch& batch, train::Split split,
                                   guards::Location location) const override {
    return concat(train::split_name(split), " point ", batch.at("number")[location.row].item<int64_t>());
  }

  void prepare(nn::Batch& batch, guards::Checks&, const guards::GuardConfig&) const override {
    batch["total_rows"] = at::full({}, batch.rows, batch.at("y").options());
  }

  [[nodiscard]] train::LossOutput forward(const nn::Batch& batch, const nn::Pass& pass) const override {
    const at::Tensor squares = (mlp_(batch.at("x"), pass).squeeze(1).to(at::kFloat) - batch.at("y")).square().sum();
    return {squares / batch.at("total_rows"), {{"squares", squares}, {"rows", at::full_like(squares, batch.rows)}}};
  }

  [[nodiscard]] run::Metrics summarize(const run::Totals& totals, bool evaluation) const override {
    run::Metrics metrics;
    if (evaluation) metrics.set("loss", totals.mean("squares", "rows"));
    return metrics.set("rows", totals["rows"]);
  }

 private:
  [[nodiscard]] nn::Batch points(int64_t first, int64_t rows) const {
    const at::Tensor x = at::empty({rows, kFeatures});
    for (int64_t row = 0; row < rows; ++row) {
      Random random{static_cast<uint64_t>(first + row)};
      std::generate_n(x[row].data_ptr<float>(), kFeatures, [&] { return random.normal(); });
      if (first + row == infinite_row_) x[row][0].fill_(INFINITY);
    }
    const ops::Tensors column = x.unbind(1);
    return {rows,
            {{"x", x}, {"y", column[0].sin() + column[1] * column[2]}, {"number", at::arange(first, first + rows)}}};
  }

  nn::Mlp mlp_;
  int64_t infinite_row_;
};

commands::TaskBuilder read_config(Config& config) {
  const int64_t width = config.integer("model.width", 32, 1);
  const int64_t infinite_row = config.integer("data.infinite_row", -1, -1);
  return [=](const Runtime&, nn::Parameters parameters) {
    return std::make_unique<Regression>(std::move(parameters), width, infinite_row);
  };
}

}  // namespace
}  // namespace keel::toy

std::vector<const keel::commands::TaskSpec*> keel::commands::registered_tasks() {
  static const TaskSpec spec{
      .name = "regression", .title = "a toy regression", .read_config = toy::read_config, .files = {{"function.txt"}}};
  return {&spec};
}
