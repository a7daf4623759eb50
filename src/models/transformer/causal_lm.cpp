#include "models/transformer/causal_lm.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"
#include "models/transformer/family.hpp"
#include "models/transformer/untrained_rows.hpp"

namespace keel::models {
namespace {

constexpr nn::Init kTableInit{.std = 0.02};

int64_t table_rows(const CausalLmConfig& config, int64_t tokens) {
  if (config.vocabulary == 0) return (tokens + 63) / 64 * 64;
  require(config.vocabulary >= tokens, "the tokenizer has ", tokens,
          " tokens, added ones included, but the embedding table (model.vocabulary) has only ", config.vocabulary,
          " rows. Raise it to at least ", tokens, ", or set it to 0");
  return config.vocabulary;
}

}  // namespace

CausalLm::CausalLm(nn::Parameters& parameters, const CausalLmConfig& config, int64_t tokens)
    : tokens_(tokens),
      scales_embedding_(config.family->scales_embedding),
      adapter_dropout_(config.lora.dropout),
      embedding_(parameters.weight_of(parameters.add(
          "embedding", {table_rows(config, tokens), config.decoder.shape.width}, kTableInit, nn::Kind::embedding))),
      position_embedding_(config.positions == 0
                              ? at::Tensor()
                              : parameters.add("position_embedding", {config.positions, config.decoder.shape.width},
                                               kTableInit, nn::Kind::embedding)),
      decoder_(parameters, "decoder.blocks", "decoder.norm", config.decoder),
      head_("head", config.tie_embeddings
                        ? embedding_
                        : parameters.weight_of(parameters.add("head.weight", embedding_->stored().sizes(), kTableInit,
                                                              nn::Kind::head))) {
  if (config.lora.base_in_nf4 && !config.tie_embeddings) parameters.move_to_host_memory("embedding");
  train_tokens(parameters, config.lora.tokens);
}

void CausalLm::train_tokens(nn::Parameters& parameters, const std::vector<int64_t>& tokens) {
  for (const int64_t id : tokens) {
    require(parameters.lora().rank > 0, "lora.tokens needs a lora.rank");
    require(id < tokens_ && std::ranges::count(tokens, id) == 1, "lora.tokens: the id ", id,
            " is repeated, or outside 0 to ", tokens_ - 1);
  }
  for (const auto& [name, table] : {std::pair{kEmbeddingRows, embedding_.get()}, {kHeadRows, &head_.weight()}}) {
    if (name == kHeadRows && table == embedding_.get()) break;
    const std::optional<nn::TrainedRows> earlier = table->trained_rows();
    parameters.remove(name);
    table->train_rows({});
    if (tokens.empty()) continue;
    const at::Tensor& stored = table->stored();
    const nn::TrainedRows rows{
        at::tensor(tokens).to(device()),
        parameters.add_adapter(name, {std::ssize(tokens), stored.size(1)}, {}, nn::Kind::embedding)};
    if (!stored.is_meta()) rows.values.detach().copy_(stored.index_select(0, rows.ids));
    if (earlier) rows.values.detach().slice(0, 0, earlier->ids.size(0)).copy_(earlier->values.detach());
    table->train_rows(rows);
  }
}

std::vector<int64_t> CausalLm::untrained_among(const std::vector<int64_t>& tokens,
                                               const std::vector<int64_t>& special) const {
  std::set<int64_t> found;
  for (const nn::Weight* table : std::set{embedding_.get(), &head_.weight()})
    found.merge(untrained_rows(table->stored().slice(0, 0, tokens_), tokens, special));
  return {found.begin(), found.end()};
}

at::Tensor CausalLm::embedded(const at::Tensor& inputs, int64_t length, const std::function<at::Tensor()>& positions,
                              const nn::Pass& pass) const {
  at::Tensor x = embedding_->rows(inputs.flatten());
  if (scales_embedding_) x = x * std::sqrt(x.size(1));
  if (position_embedding_.defined()) {
    require(length <= position_embedding_.size(0), "this model has learned ", position_embedding_.size(0),
            " positions, too few for a sequence of ", length);
    x = x + at::embedding(position_embedding_, positions());
  }
  return pass.observe("embedding", x);
}

at::Tensor CausalLm::states(const at::Tensor& inputs, const ops::Documents& documents, const nn::Pass& pass,
                            const nn::KvCache* cache) const {
  const at::Tensor x = embedded(inputs, documents.length(), [&] { return documents.positions(); }, pass);
  return decoder_(x, documents, nullptr, nn::with_token_noise(pass, adapter_dropout_, inputs), cache);
}

at::Tensor CausalLm::states(const at::Tensor& inputs, const ops::Forks& forks, const nn::Pass& pass) const {
  const at::Tensor x = embedded(inputs, forks.first().length(), [&] { return forks.positions(); }, pass);
  return decoder_(x, forks, nn::with_token_noise(pass, adapter_dropout_, inputs));
}

at::Tensor CausalLm::logits(const at::Tensor& states, const nn::Pass& pass) const {
  return head_(states, pass).slice(1, 0, tokens_);
}

at::Tensor CausalLm::losses(const at::Tensor& states, const at::Tensor& labels, const nn::Pass& pass) const {
  return head_.cross_entropy(states, labels.flatten(), tokens_, pass);
}

at::Tensor CausalLm::counted_losses(const at::Tensor& states, const at::Tensor& labels, const at::Tensor& counted,
                                    const nn::Pass& pass) const {
  const at::Tensor order = counted.flatten().to(at::kByte).argsort(/*stable=*/true, 0, /*descending=*/true);
  const at::Tensor taken = order.slice(0, 0, pass.counted_rows);
  const at::Tensor some = losses(states.index_select(0, taken), labels.flatten().index_select(0, taken), pass);
  const at::Tensor all = at::constant_pad_nd(some, {0, order.size(0) - taken.size(0)});
  return at::where(counted, all.index_select(0, order.argsort()).view_as(counted), 0);
}

at::Tensor CausalLm::summed_loss(const at::Tensor& states, const at::Tensor& labels, const at::Tensor& counted,
                                 const nn::Pass& pass) const {
  return head_.summed_cross_entropy(states, labels.flatten(), counted.flatten(), tokens_, pass);
}

}  // namespace keel::models
