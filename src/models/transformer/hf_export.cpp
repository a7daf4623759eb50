#include "models/transformer/hf_export.hpp"

#include <ATen/ATen.h>

#include <array>
#include <set>

#include "models/transformer/causal_lm.hpp"

namespace keel::models {
namespace {

/// Each table, with the parameter that holds its rows of lora.tokens.
constexpr std::array kTrainedRows{std::pair{"embedding", kEmbeddingRows}, std::pair{"head.weight", kHeadRows}};

/// The outputs of a block's matrix, in the `count` parts that can have an adapter each.
std::vector<int64_t> adapted_rows(int64_t outputs, int64_t count, const ops::HeadShape& heads) {
  if (count != 3) return std::vector(count, outputs / count);
  const int64_t queries = heads.heads * heads.key_size;
  const int64_t kv_heads = (outputs - queries) / (heads.key_size + heads.value_size);
  return {queries, kv_heads * heads.key_size, kv_heads * heads.value_size};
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

HfForm hf_form(const CausalLmConfig& model, int64_t table_rows) {
  return {hf_layout(model, table_rows), model.lora, model.decoder.specs.front().attention.heads};
}

nn::LazyTensors merged(const nn::LazyTensors& weights, const HfForm& form) {
  nn::LazyTensors whole = weights;
  std::erase_if(whole, [](const auto& named) { return named.first.find(".lora_") != std::string::npos; });
  for (const Stacked& stacked : form.layout) {
    const std::string module = module_of(stacked.name);
    if (!stacked.name.ends_with(".weight") || !weights.contains(module + ".lora_a")) continue;
    const nn::LazyTensor& base = weights.at(stacked.name);
    const int64_t parts = std::ssize(stacked.parts);
    whole.at(stacked.name).read = [base, a = weights.at(module + ".lora_a"), b = weights.at(module + ".lora_b"),
                                   lora = form.lora, adapted = form.lora.adapted(module, parts),
                                   rows = adapted_rows(base.shape[0], parts, form.heads)] {
      const ops::Tensors rights = a.read().split(lora.rank);
      const ops::Tensors lefts = b.read().split_with_sizes(rows);
      at::Tensor sum = base.read().to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
      const ops::Tensors pieces = sum.split_with_sizes(rows);
      for (size_t i = 0; i < adapted.size(); ++i)
        pieces[adapted[i]].add_(lefts[adapted[i]].mm(rights[i]), lora.scale());
      return sum;
    };
  }
  for (const auto& [table, rows] : kTrainedRows) {
    if (!weights.contains(rows)) continue;
    whole.at(table).read = [base = weights.at(table), values = weights.at(rows), ids = form.lora.tokens] {
      return base.read().to(at::kFloat).index_copy(0, at::tensor(ids), values.read());
    };
  }
  return whole;
}

nn::LazyTensors hf_tensors(const nn::LazyTensors& weights, const HfForm& form) {
  const nn::LazyTensors whole = merged(weights, form);
  nn::LazyTensors tensors;
  for (const Stacked& stacked : form.layout) {
    int64_t first = 0;
    for (const auto& [name, rows] : stacked.parts) {
      nn::LazyTensor& tensor = tensors[name] = whole.at(stacked.name).rows(std::exchange(first, first + rows), rows);
      if (stacked.transposed) std::ranges::reverse(tensor.shape);
      tensor.read = [stacked, read = tensor.read] {
        const at::Tensor value = stacked.offset == 0 ? read() : read().to(at::kFloat) - stacked.offset;
        return stacked.transposed ? value.t() : value;
      };
    }
  }
  return tensors;
}

std::string text_module_of(const CausalLmConfig& model, const std::string& model_type) {
  for (const Family::Architecture& one : model.family->architectures) {
    if (one.model_type == model_type && one.text_module != nullptr) return one.text_module;
  }
  return "";
}

PeftAdapter peft_adapter(const nn::LazyTensors& weights, const HfForm& form, const PeftBase& base) {
  const std::string& outer = base.text_module;
  const auto in_base = [&](const std::string& name) {
    return outer.empty() || !name.starts_with("model.") ? name : outer + name.substr(name.find('.') + 1);
  };
  PeftAdapter adapter;
  std::set<std::string> targets;
  bool transposed = false;
  for (const Stacked& stacked : form.layout) {
    const std::string own = module_of(stacked.name);
    if (!stacked.name.ends_with(".weight") || !weights.contains(own + ".lora_a")) continue;
    const std::vector<int64_t> adapted = form.lora.adapted(own, std::ssize(stacked.parts));
    int64_t first = 0;
    for (int64_t i = 0; i < std::ssize(stacked.parts); first += stacked.parts[i++].rows) {
      const int64_t place = std::ranges::find(adapted, i) - adapted.begin();
      if (place == std::ssize(adapted)) continue;
      const std::string module = "base_model.model." + in_base(module_of(stacked.parts[i].name));
      adapter.tensors[module + ".lora_A.weight"] =
          weights.at(own + ".lora_a").rows(place * form.lora.rank, form.lora.rank);
      adapter.tensors[module + ".lora_B.weight"] = weights.at(own + ".lora_b").rows(first, stacked.parts[i].rows);
      targets.insert(module.substr(module.rfind('.') + 1));
    }
    transposed = stacked.transposed;
  }
  // A vision model has modules of the same names, which a pattern leaves alone.
  const Json target_modules =
      outer.empty() ? Json(targets) : Json(concat(outer, R"(.*\.()", join({targets.begin(), targets.end()}, "|"), ")"));
  const auto whole_alpha = static_cast<int64_t>(form.lora.alpha);
  adapter.config = {{"peft_type", "LORA"},
                    {"task_type", base.task_type},
                    {"r", form.lora.rank},
                    {"lora_alpha", Json(whole_alpha) == form.lora.alpha ? Json(whole_alpha) : Json(form.lora.alpha)},
                    {"target_modules", target_modules},
                    {"fan_in_fan_out", transposed},
                    {"lora_dropout", form.lora.dropout},
                    {"base_model_name_or_path", base.folder}};
  for (const Stacked& stacked : form.layout) {
    for (const auto& [table, rows] : kTrainedRows) {
      if (stacked.name != table || !weights.contains(rows)) continue;
      const std::string module = in_base(module_of(stacked.parts.front().name));
      adapter.config["trainable_token_indices"][module] = form.lora.tokens;
      // Despite its name, this takes the rows' place.
      adapter.tensors[concat("base_model.model.", module, ".token_adapter.trainable_tokens_delta")] = weights.at(rows);
    }
  }
  return adapter;
}

}  // namespace keel::models
