#include <ATen/ATen.h>

#include <cmath>
#include <set>

#include "data/text/whole_file.hpp"
#include "models/transformer/hf_import.hpp"
#include "nn/safetensors.hpp"

namespace keel::models {
namespace {

/// The selected branch sees the first block, where a dense model parks its spare attention, and is dense attention
/// until its blocks run out. The other two start just open enough to learn.
constexpr std::array<double, 3> kStartingGates = {0.005, 0.99, 0.005};
constexpr double kStartingGateGain = 0.1;  // On the last layer of the gates, which starts as noise.

std::set<std::string> shard_names(const fs::path& folder) {
  if (fs::exists(folder / "model.safetensors")) return {"model.safetensors"};
  const fs::path index = folder / "model.safetensors.index.json";
  const bool pickled = fs::exists(folder / "pytorch_model.bin") || fs::exists(folder / "pytorch_model.bin.index.json");
  require(fs::exists(index), folder.string(), " has neither model.safetensors nor model.safetensors.index.json",
          pickled ? ". keel does not read pytorch_model.bin; save the model again with save_pretrained" : "");
  const Json json = parse_json(text::read_whole_text(index, text::kSettingsLimit), index.string());
  return reading_fields(index.string(), [&] {
    std::set<std::string> names;
    for (const Json& entry : json.at("weight_map")) {
      const auto name = entry.get<std::string>();
      require(fs::path(name).filename() == name && fs::is_regular_file(folder / name), index.string(),
              " lists the shard ", name, ", which is not in that folder");
      names.insert(name);
    }
    return names;
  });
}

nn::LazyTensors open_shards(const fs::path& folder, const Family& family) {
  nn::LazyTensors tensors;
  for (const std::string& shard : shard_names(folder)) {
    const std::string source = (folder / shard).string();
    const auto file = std::make_shared<const MappedFile>(source);
    require(!file->bytes().starts_with("version https://git-lfs"), source,
            " is a Git LFS pointer, not the weights; run git lfs pull there");
    for (const auto& [stored, tensor] : nn::open_safetensors(file, source)) {
      const std::string name = family.usual_name(stored);
      require(name.empty() || tensors.emplace(name, tensor).second, source, " has '", stored,
              "', and so has another shard");
    }
  }
  return tensors;
}

/// A tied table may be stored under either name, or under both.
void merge_tied_tables(nn::LazyTensors& tensors, const std::string& embedding, const std::string& source) {
  const auto head = tensors.extract(kHfHead);
  if (head.empty() || tensors.try_emplace(embedding, head.mapped()).second) return;
  require(tensors.at(embedding).read().to(at::kFloat).equal(head.mapped().read().to(at::kFloat)), source,
          ": config.json sets tie_word_embeddings, but ", kHfHead, " differs from ", embedding,
          ". Set it to false to use both");
}

/// Takes the parts out of `tensors`.
std::vector<nn::LazyTensor> take_parts(nn::LazyTensors& tensors, const Stacked& stacked, at::IntArrayRef whole,
                                       const std::string& source) {
  std::vector<nn::LazyTensor> parts;
  for (const auto& [name, rows] : stacked.parts) {
    require(tensors.contains(name), source, " lacks the tensor '", name, "'");
    const nn::LazyTensor& stored = parts.emplace_back(tensors.extract(name).mapped());
    std::vector<int64_t> shape = whole.vec();
    shape.front() = rows;
    if (stacked.transposed) std::ranges::reverse(shape);
    require(at::isFloatingType(stored.dtype) && stored.shape == shape, source, ": '", name, "' is ", stored.dtype, " ",
            at::IntArrayRef(stored.shape), ", but the config asks for floating point ", at::IntArrayRef(shape));
    const auto [least, most] = stored.read().aminmax();
    require(std::isfinite(least.item<float>()) && std::isfinite(most.item<float>()), source, ": '", name,
            "' is not finite");
  }
  return parts;
}

at::Tensor assembled(const Stacked& stacked, const std::vector<nn::LazyTensor>& parts) {
  ops::Tensors values;
  for (const nn::LazyTensor& part : parts) values.push_back(stacked.transposed ? part.read().t() : part.read());
  const at::Tensor whole = (values.size() == 1 ? values.front() : at::cat(values)).to(at::kFloat);
  return stacked.offset == 0 ? whole : whole + stacked.offset;
}

at::Tensor with_mean_rows(const at::Tensor& table, int64_t rows) {
  return rows == table.size(0) ? table : at::cat({table, table.mean(0).expand({rows - table.size(0), -1})});
}

at::Tensor with_three_branches(const at::Tensor& qkv, const ops::HeadShape& heads) {
  const ops::Tensors parts = qkv.split_with_sizes(
      {heads.heads * heads.key_size, heads.kv_heads * heads.key_size, heads.kv_heads * heads.value_size});
  return at::cat({parts[0], parts[1], parts[1], parts[1], parts[2], parts[2], parts[2]});
}

at::Tensor with_selected_branch_open(const std::string& name, const at::Tensor& value, nn::GateFunction function) {
  if (name.ends_with(".gate.1.weight")) return value * kStartingGateGain;
  if (!name.ends_with(".gate.1.bias")) return value;
  for (int64_t branch = 0; branch < 3; ++branch) {
    const double gate = kStartingGates.at(branch);
    value.view({3, -1})[branch].add_(std::log(function == nn::GateFunction::sigmoid ? gate / (1 - gate) : gate));
  }
  return value;
}

}  // namespace

c10::ScalarType HfModel::stored_type(const Family& family) const {
  std::map<c10::ScalarType, int64_t> values{{at::kFloat, 0}};
  for (const auto& [name, tensor] : open_shards(folder, family))
    values[tensor.dtype] += c10::multiply_integers(tensor.shape);
  return std::ranges::max_element(values, {}, [](const auto& count) { return count.second; })->first;
}

nn::LazyTensors HfModel::weights(const nn::Parameters& parameters, const CausalLmConfig& model) const {
  const std::string source = folder;
  const nn::AttentionConfig& attention = model.decoder.specs.front().attention;
  nn::LazyTensors values;
  for (const nn::Parameter& parameter : parameters.all()) {
    values[parameter.name] = {parameter.value.sizes().vec(), at::kFloat, [&] {
                                return with_selected_branch_open(parameter.name, parameters.initial_value(parameter),
                                                                 attention.gate_function);
                              }};
  }

  nn::LazyTensors stored = open_shards(folder, *model.family);
  const std::vector<Stacked> layout = hf_layout(model, table_rows);
  if (model.tie_embeddings) merge_tied_tables(stored, layout.front().parts.front().name, source);
  for (const Stacked& stacked : layout) {
    nn::LazyTensor& value = values.at(stacked.name);
    const bool is_qkv = stacked.name.find(".qkv.") != std::string::npos;
    value.read = [stacked, is_qkv, parts = take_parts(stored, stacked, value.shape, source), rows = value.shape.front(),
                  heads = attention.heads] {
      const at::Tensor dense = assembled(stacked, parts);
      return is_qkv && dense.size(0) != rows ? with_three_branches(dense, heads) : with_mean_rows(dense, rows);
    };
  }
  if (!stored.empty())
    throw InputError(source, " has the tensor '", stored.begin()->first, "', which a ",
                     model.family->architectures.front().name, " of this config lacks");
  return values;
}

}  // namespace keel::models
