#pragma once

#include <span>

#include "chem/table.hpp"
#include "models/property/predictor.hpp"
#include "properties/calibration.hpp"
#include "train/task.hpp"

namespace keel::properties {

/// Where a task's table comes from.
struct TableSource {
  /// data.path and data.synthetic_rows.
  static TableSource read(Config& config, chem::TableOptions options);

  /// For TaskSpec::complete_config: adds to data.categories what the file shows.
  static void add_categories(Config& config);

  /// With the parts that the file itself has, or that follow from its element sets.
  [[nodiscard]] chem::Table as_given() const;
  /// With the parts that the options ask for.
  [[nodiscard]] chem::Table load() const;

  fs::path path;
  int64_t synthetic_rows = 0;  ///< Used if there is no path.
  chem::TableOptions table;
};

/// By target, then by row.
using Estimates = std::vector<std::vector<Estimate>>;

/// A task that learns from a table of formulas, and predicts the table's targets. `predict`, `cv` and the report's
/// figures of errors take any such task.
class FormulaTask : public train::Task {
 public:
  FormulaTask(TableSource source, nn::Parameters parameters)
      : Task(std::move(parameters)), source_(std::move(source)), is_synthetic_(source_.path.empty()) {}

  [[nodiscard]] const TableSource& source() const { return source_; }
  [[nodiscard]] const chem::Table& table() const { return table_; }
  [[nodiscard]] const chem::Rows& part(train::Split split) const { return parts_.at(static_cast<size_t>(split)); }

  std::string load_data() override;
  void load_evaluation_data(const fs::path& file, bool by_split) override;
  void fit_statistics() final { fit(learned_, {}); }
  void start_from(const std::optional<fs::path>& run) final;
  void write_files(const fs::path& folder) const override;
  [[nodiscard]] int64_t evaluation_rows(train::Split split) const override { return std::ssize(part(split)); }

  /// For formulas of any size, in fp32 unless the runtime says otherwise.
  [[nodiscard]] virtual Estimates estimate(std::span<const chem::Row> rows, const Runtime& runtime) const = 0;
  /// Null if the task predicts in another way.
  [[nodiscard]] virtual const models::PropertyPredictor* predictor() const = 0;

 protected:
  /// To the learned `rows`. If the weights were trained before, `known` says for each target whether it was among
  /// theirs, and `rows` include those of that run.
  virtual void fit(const chem::Rows& rows, const std::vector<bool>& known) = 0;

  /// Whether a row without any value is of use, as it is to a model that learns to write formulas.
  [[nodiscard]] virtual bool learns_formulas() const { return false; }

  /// The training rows, and the validation rows if the predictor learns those.
  [[nodiscard]] const chem::Rows& learned_rows() const { return learned_; }
  [[nodiscard]] bool is_synthetic() const { return is_synthetic_; }
  /// "FILE, line N"
  [[nodiscard]] std::string place_of(int64_t line) const;

 private:
  void use_table(chem::Table table, bool by_split);

  TableSource source_;
  bool is_synthetic_;
  chem::Table table_;
  std::array<chem::Rows, 3> parts_;
  chem::Rows learned_;
  chem::Table earlier_;  ///< With this table's targets.
};

/// Adds those of `fields`, a tensor on the host as PropertyPredictor::estimate() gives it.
void append_estimates(Estimates& estimates, const at::Tensor& fields);
/// Runs `compute` on batches of `rows`, without gradients. It gives such fields.
Estimates estimate_in_batches(std::span<const chem::Row> rows, size_t targets, const Runtime& runtime,
                              const std::function<at::Tensor(std::span<const chem::Row>)>& compute);

}  // namespace keel::properties
