#include "train/recovery.hpp"

#include <iomanip>

namespace keel::train {
namespace {

constexpr int64_t kReturnsWithin = 1000;  // Trouble this soon after the last is the same trouble.
constexpr int64_t kSkippedBeforeTrouble = 10;
constexpr double kRateCut = 3;
constexpr double kFarTooHigh = 10;

/// AdamW's best rate falls with the width (Yang et al., Tensor Programs V, 2022). At GPT-2's 768 this gives 6.5e-4.
double usual_rate_for(const nn::Parameters& parameters) {
  std::vector<int64_t> widths;
  for (const nn::Parameter& parameter : parameters.all()) {
    const at::Tensor& value = parameter.value;
    if (nn::is_matrix(parameter.kind) && value.dim() >= 2 && parameter.in_base == (parameters.lora().rank > 0))
      widths.push_back(std::min(value.size(-1), value.size(-2)));
  }
  if (widths.empty()) return INFINITY;
  std::ranges::sort(widths);
  return 0.5 / static_cast<double>(widths[widths.size() / 2]);
}

/// A rate that the user sets afterwards stands as it is.
bool changes_rate(const run::Rollback& rollback, double lr) { return rollback.lr == 0 || rollback.lr == lr; }

std::string rate_text(double rate) { return concat(std::setprecision(2), rate); }

}  // namespace

int64_t batch_number(const run::Rollbacks& rollbacks, int64_t step) {
  int64_t number = step;
  for (const run::Rollback& rollback : rollbacks) number += step > rollback.skip_after ? rollback.skipped : 0;
  return number;
}

double learning_rate(optim::Schedule schedule, const run::Rollbacks& rollbacks, int64_t step) {
  const double lr = schedule.peak;
  double warmed_up = 1;
  for (const run::Rollback& rollback : rollbacks) {
    const int64_t since = step - rollback.to_step;
    if (since <= 0 || !changes_rate(rollback, lr)) continue;
    schedule.peak *= rollback.lr_factor;
    if (since < rollback.warmup_steps)
      warmed_up = std::min(warmed_up, static_cast<double>(since) / static_cast<double>(rollback.warmup_steps));
    if (!rollback.resets_schedule) continue;
    schedule.warmup_steps = std::min(schedule.warmup_steps, rollback.to_step + rollback.warmup_steps);
    schedule.final_share = std::min(schedule.final_share, optim::Schedule().final_share);
  }
  return std::min(schedule.at(step), schedule.peak * warmed_up);
}

int64_t tries_before(const run::Rollbacks& rollbacks, int64_t step) {
  int64_t tries = 0;
  for (auto last = rollbacks.rbegin(); last != rollbacks.rend() && step <= last->failed_step + kReturnsWithin; ++last) {
    step = last->failed_step;
    ++tries;
  }
  return tries;
}

std::optional<int64_t> last_up_to(const std::vector<int64_t>& steps, int64_t limit) {
  const auto after = std::ranges::upper_bound(steps, limit);
  return after == steps.begin() ? std::nullopt : std::optional(*std::prev(after));
}

void add_restore_point(run::Progress& progress) {
  std::vector<int64_t>& points = progress.restore_points;
  if (!points.empty() && points.back() == progress.step) return;
  if (!points.empty()) {
    const int64_t sane = last_up_to(points, progress.sane_rate_step).value_or(points[0]);
    const int64_t healthy = last_up_to(points, progress.healthy_step).value_or(points[0]);
    std::erase_if(points, [&](int64_t step) { return step != sane && step != healthy; });
  }
  points.push_back(progress.step);
}

Recovery::Recovery(const TrainConfig& config, const nn::Parameters& parameters)
    : config_(config), usual_rate_(usual_rate_for(parameters)) {}

bool Recovery::is_far_too_high(double rate) const { return rate > kFarTooHigh * usual_rate_; }

double Recovery::peak_rate(const run::Rollbacks& rollbacks) const {
  double peak = config_.schedule.peak;
  for (const run::Rollback& rollback : rollbacks)
    peak *= changes_rate(rollback, config_.schedule.peak) ? rollback.lr_factor : 1;
  return peak;
}

std::string Recovery::remedy(const run::Rollbacks& rollbacks, int64_t step) const {
  const double peak = peak_rate(rollbacks);
  const std::string rates =
      concat("The learning rate was ", rate_text(learning_rate(config_.schedule, rollbacks, step)), " (train.lr is ",
             config_.schedule.peak, ")");
  if (is_far_too_high(peak))
    return concat(rates, ", and about ", rate_text(usual_rate_), " is usual at this model's width: lower train.lr");
  Strings remedies{concat("lower train.lr to ", rate_text(peak / kRateCut))};
  if (config_.schedule.warmup_steps < 10) remedies.emplace_back("raise train.warmup_steps");
  if (config_.optimizer.clip == 0) remedies.emplace_back("set train.clip=1");
  if (config_.precision == c10::kHalf) remedies.emplace_back("set train.precision=bf16");
  remedies.emplace_back("look at the data of these steps");
  return concat(rates, ": ", join(remedies, ", or "));
}

run::Rollback Recovery::plan(const run::Progress& progress, int64_t failed_step) const {
  const int64_t tries = tries_before(progress.rollbacks, failed_step);
  const double peak = peak_rate(progress.rollbacks);
  // Such a rate spoils the weights long before the loss shows it, and no choice of batches would help.
  const bool is_hopeless = is_far_too_high(peak);
  const int64_t limit = is_hopeless ? std::min(progress.sane_rate_step, progress.healthy_step) : progress.healthy_step;

  run::Rollback rollback{failed_step,
                         last_up_to(progress.restore_points, limit).value_or(progress.restore_points.at(0))};
  rollback.lr = config_.schedule.peak;
  rollback.skip_after = std::max(rollback.to_step, progress.healthy_step - kSkippedBeforeTrouble);
  rollback.skipped =
      batch_number(progress.rollbacks, failed_step) + 1 - batch_number(progress.rollbacks, rollback.skip_after + 1);
  if (is_hopeless || tries > 0) {
    rollback.lr_factor = std::min(1 / kRateCut, usual_rate_ / peak);
    rollback.warmup_steps = std::min<int64_t>(config_.steps / 10, 100);
    rollback.resets_schedule = is_hopeless;  // Whatever that schedule was chosen for, it was not the new rate.
  }
  return rollback;
}

std::string Recovery::describe(const run::Rollbacks& earlier, const run::Rollback& rollback) const {
  const int64_t first = batch_number(earlier, rollback.skip_after + 1);
  const double peak = peak_rate(earlier);
  return concat("Rolling back to step ", rollback.to_step, ", without the batches ", first, " to ",
                first + rollback.skipped - 1,
                rollback.lr_factor == 1 ? ""
                                        : concat(", and with the peak learning rate lowered from ", rate_text(peak),
                                                 " to ", rate_text(peak * rollback.lr_factor)),
                rollback.resets_schedule ? ", under a short warm-up and the default decay" : "");
}

}  // namespace keel::train
