#include "models/transformer/hf_export.hpp"

#include <ATen/ATen.h>

#include <array>
#include <set>

#include "models/transformer/causal_lm.hpp"

namespace keel::models {
namespace {

nn::LazyTensor rows_of(const nn::LazyTensor& whole, int64_t first, int64_t count) {
  nn::LazyTensor part{whole.shape, whole.dtype, [=] { return whole.read().narrow(0, first, count); }};
  part.shape.front() = count;
  return part;
}

/// Each table, with the parameter that holds its rows of lora.tokens.
constexpr std::array kTrainedRows{std::pair{"embedding", kEmbeddingRows}, std::pair{"head.weight", kHeadRows}};

std::string module_of(const std::string& weight) { return weight.substr(0, weight.rfind('.')); }

/// One of the family's tensors, as keel holds it.
struct Exported {
  struct Adapter {
    nn::LazyTensor a;
    nn::LazyTensor b;
  };

  std::string name;
  bool transposed;
  double offset;
  nn::LazyTensor value;
  std::optional<Adapter> adapter;
};

std::vector<Exported> exported_parts(const nn::LazyTensors& weights, const CausalLmConfig& model, int64_t table_rows) {
  std::vector<Exported> all;
  for (const Stacked& stacked : hf_layout(model, table_rows)) {
    const std::string module = module_of(stacked.name);
    const bool is_adapted = stacked.name.ends_with(".weight") && weights.contains(module + ".lora_a");
    int64_t first = 0;
    for (int64_t i = 0; i < std::ssize(stacked.parts); first += stacked.parts[i++].rows) {
      const auto& [name, rows] = stacked.parts[i];
      all.push_back({name, stacked.transposed, stacked.offset, rows_of(weights.at(stacked.name), first, rows)});
      if (!is_adapted) continue;
      all.back().adapter = {rows_of(weights.at(module + ".lora_a"), i * model.lora.rank, model.lora.rank),
                            rows_of(weights.at(module + ".lora_b"), first, rows)};
    }
  }
  return all;
}

}  // namespace

Json hf_config(const CausalLmConfig& model, int64_t table_rows) {
  const ops::HeadShape& heads = model.decoder.block(0).attention.heads;
  const Family::Architecture& architecture = model.family->architectures.front();
  require(heads.value_size == heads.key_size, "a ", architecture.name,
          " has keys and values of one size; this model has ", "model.head_size=", heads.key_size,
          " and model.value_size=", heads.value_size);
  Json config = {{"architectures", Json::array({architecture.name})}, {"model_type", architecture.model_type}};
  config.update(model.family->write_config(model, table_rows));
  return config;
}

nn::LazyTensors with_trained_rows(nn::LazyTensors weights, const CausalLmConfig& model) {
  for (const auto& [table, rows] : kTrainedRows) {
    if (!weights.contains(rows)) continue;
    weights.at(table).read = [base = weights.at(table), values = weights.at(rows), ids = model.lora.tokens] {
      return base.read().to(at::kFloat).index_copy(0, at::tensor(ids), values.read());
    };
    weights.erase(rows);
  }
  return weights;
}

nn::LazyTensors hf_tensors(const nn::LazyTensors& weights, const CausalLmConfig& model, int64_t table_rows) {
  nn::LazyTensors tensors;
  for (const Exported& part : exported_parts(with_trained_rows(weights, model), model, table_rows)) {
    nn::LazyTensor& tensor = tensors[part.name] = part.value;
    if (part.transposed) std::ranges::reverse(tensor.shape);
    tensor.read = [part, lora = model.lora] {
      at::Tensor value = part.value.read();
      if (part.adapter)
        value = at::addmm(value.to(at::kFloat), part.adapter->b.read(), part.adapter->a.read(), 1, lora.scale());
      if (part.offset != 0) value = value.to(at::kFloat) - part.offset;
      return part.transposed ? value.t() : value;
    };
  }
  return tensors;
}

PeftAdapter peft_adapter(const nn::LazyTensors& weights, const CausalLmConfig& model, const PeftBase& base) {
  std::string outer;
  for (const Family::Architecture& one : model.family->architectures) {
    if (one.model_type == base.model_type && one.text_module != nullptr) outer = one.text_module;
  }
  const auto in_base = [&](const std::string& name) {
    return outer.empty() || !name.starts_with("model.") ? name : outer + name.substr(name.find('.') + 1);
  };
  PeftAdapter adapter;
  std::set<std::string> targets;
  bool transposed = false;
  for (const Exported& part : exported_parts(weights, model, 0)) {
    if (!part.adapter) continue;
    const std::string module = in_base(module_of(part.name));
    adapter.tensors[concat("base_model.model.", module, ".lora_A.weight")] = part.adapter->a;
    adapter.tensors[concat("base_model.model.", module, ".lora_B.weight")] = part.adapter->b;
    targets.insert(module.substr(module.rfind('.') + 1));
    transposed = part.transposed;
  }
  // A vision model has modules of the same names, which a pattern leaves alone.
  const Json target_modules =
      outer.empty() ? Json(targets) : Json(concat(outer, R"(.*\.()", join({targets.begin(), targets.end()}, "|"), ")"));
  const auto whole_alpha = static_cast<int64_t>(model.lora.alpha);
  adapter.config = {{"peft_type", "LORA"},
                    {"task_type", "CAUSAL_LM"},
                    {"r", model.lora.rank},
                    {"lora_alpha", Json(whole_alpha) == model.lora.alpha ? Json(whole_alpha) : Json(model.lora.alpha)},
                    {"target_modules", target_modules},
                    {"fan_in_fan_out", transposed},
                    {"base_model_name_or_path", base.folder}};
  for (const Stacked& stacked : hf_layout(model, 0)) {
    for (const auto& [table, rows] : kTrainedRows) {
      if (stacked.name != table || !weights.contains(rows)) continue;
      const std::string module = in_base(module_of(stacked.parts.front().name));
      adapter.config["trainable_token_indices"][module] = model.lora.tokens;
      // Despite its name, this takes the rows' place.
      adapter.tensors[concat("base_model.model.", module, ".token_adapter.trainable_tokens_delta")] = weights.at(rows);
    }
  }
  return adapter;
}

}  // namespace keel::models
