// Well-known crashes, each twice: as unguarded LibTorch code meets it, and as keel does.

#include <ATen/ATen.h>

#include <iostream>

#include "commands/job.hpp"
#include "core/process.hpp"
#include "diagnostics/commands.hpp"
#include "ops/attention.hpp"
#include "tasks/language_model/spec.hpp"

namespace keel::tasks::lm {
namespace {

int inject(const char* fault, const RuntimeOptions& options, const Strings& overrides = {}) {
  return diagnostics::train_briefly("lm-tiny", overrides + Strings{"data.validation_tokens=512"}, {fault}, options);
}

at::Tensor random_on(const RuntimeOptions& options, at::IntArrayRef shape) {
  return at::randn(shape, platform::open_device(options.device));
}

void look_up(const at::Tensor& table, const at::Tensor& ids) {
  std::cout << at::embedding(table, ids).sum().item<double>() << "\n";
}

void look_up_large_id(const RuntimeOptions& options) {
  const at::Tensor table = random_on(options, {200, 8});
  look_up(table, at::full({1}, 255, table.options().dtype(at::kLong)));
}

void follow_unwritten_offsets(const RuntimeOptions& options) {
  const at::Tensor keys = random_on(options, {128, 8});
  const platform::NumericMode whatever_was_there(false, true);
  const at::Tensor offsets = at::empty({3}, keys.options().dtype(at::kInt));
  offsets[0].zero_();
  look_up(keys, offsets);
}

void train_zero_gates(const RuntimeOptions& options) {
  const at::Tensor x = random_on(options, {16, 8});
  const ops::Tensors weights = ops::detached_leaves({at::zeros({4, 8}, x.options()), at::zeros({3, 4}, x.options())});
  const at::Tensor gates = at::linear(at::gelu(at::linear(x, weights[0])), weights[1]).sigmoid();
  const ops::Tensors gradients = ops::gradients({gates}, weights, {at::randn_like(gates)});
  std::cout << "no error: the gates run from " << gates.min().item<double>() << " to " << gates.max().item<double>()
            << ", and their weights' gradients have norms " << gradients[0].norm().item<double>() << " and "
            << gradients[1].norm().item<double>() << ", so they stay there\n";
}

void report_query_without_keys(const at::Tensor& out, const at::Tensor& values, int64_t first_counted) {
  const at::Tensor loss = out.slice(0, first_counted).sum();
  std::cout << "the query without keys gives " << out[0].sum().item<double>() << "; the loss leaves it out and is "
            << loss.item<double>() << "; the gradient of the values has norm "
            << ops::gradients({loss}, {values}, {at::ones_like(loss)})[0].norm().item<double>() << "\n";
}

void softmax_over_nothing(const RuntimeOptions& options) {
  const at::Tensor values = random_on(options, {4, 8}).requires_grad_();
  const at::Tensor hidden = at::ones({4, 4}, values.options().dtype(at::kBool)).triu();
  report_query_without_keys(
      at::matmul(at::randn({4, 4}, values.options()).masked_fill(hidden, -INFINITY).softmax(1), values), values, 1);
}

int attend_to_nothing(const RuntimeOptions& options) {
  const Runtime runtime(options, at::kBFloat16);
  const auto random = [&](int64_t rows) {
    return at::randn({rows, 1, 64}, at::dtype(at::kBFloat16).device(runtime.device()));
  };
  const at::Tensor values = random(4).requires_grad_();
  const ops::Documents documents = ops::Documents::plain(1, 64, runtime.device());
  report_query_without_keys(
      ops::compressed_attention(random(64), {random(4), values}, {}, documents, runtime.backend()), values, 31);
  return inject("empty-row@2", options);
}

void edit_in_place(const RuntimeOptions& options) {
  const at::Tensor x = random_on(options, {4}).requires_grad_();
  ops::gradients({x.exp().add_(1)}, {x}, {at::ones_like(x)});
}

void read_while_capturing(const RuntimeOptions& options) {
  const at::Tensor cache = random_on(options, {16, 8});
  const at::Tensor position = at::zeros({}, cache.options().dtype(at::kLong));
  const auto update = [&] { cache[position.item<int64_t>()].fill_(1); };
  require(cache.is_cuda(), "this half was not run: it needs a GPU, since a CPU captures no graphs");
  update();
  gpu::Graph(update).replay();
}

// Either model trains in about two thirds of the cap.
RuntimeOptions capped(RuntimeOptions options) {
  options.memory_limit = "352MiB";
  return options;
}

constexpr const char* kWideModel =
    "task: language_model\nmodel: {layers: 4, width: 512, heads: 8, attention: window}\ndata: {sequence_length: "
    "16}\ntrain: {batch_size: 1}\n";

void hold_two_models(const RuntimeOptions& options) {
  ops::Tensors held;
  for (int model = 0; model < 2; ++model) {
    const commands::Job job(commands::Settings(Config::parse(kWideModel, "wide.yaml")), capped(options));
    // The weight, its gradient and two moments.
    for (const nn::Parameter& weight : job.task->parameters().all())
      held.insert(held.end(), {weight.value, weight.value * 0, weight.value * 0, weight.value * 0});
    std::cout << "model " << model + 1 << " is ready" << "\n" << std::flush;
  }
}

int examine_two_models(const RuntimeOptions& options) {
  const TempFolder folder;
  return execute(
      diagnostics::DoctorCommand{{folder.write("first.yaml", kWideModel), folder.write("second.yaml", kWideModel)}},
      capped(options));
}

}  // namespace

std::vector<commands::KnownCrash> known_crashes() {
  using Options = const RuntimeOptions&;
  return {
      {"large-tokenizer", "The tokenizer has more tokens than the embedding table", look_up_large_id,
       [](Options o) { return diagnostics::train_briefly("lm-tiny", {"model.vocabulary=200"}, {}, o); }},
      {"unwritten-offsets", "Sequence offsets are allocated but not all written", follow_unwritten_offsets,
       [](Options o) { return inject("bad-offsets@2", o, {"data.separate_documents=true"}); }},
      {"zero-gates", "Gate weights start at zero", train_zero_gates,
       [](Options o) { return inject("zero-gate@1", o); }},
      {"query-without-keys", "A query that sees no key sends NaN into the gradients, though the loss ignores it",
       softmax_over_nothing, attend_to_nothing},
      {"inplace-edit", "A tensor is changed in place before the backward pass", edit_in_place,
       [](Options o) { return inject("inplace-edit@2", o); }},
      {"host-read-in-capture", "A cache update reads its position on the host while a graph is being captured",
       read_while_capturing, [](Options o) { return inject("host-sync@2", o); }},
      {"two-models", "Two models fit into memory alone, but not together", hold_two_models, examine_two_models},
  };
}

}  // namespace keel::tasks::lm
