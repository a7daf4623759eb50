#include "models/import/stored_weights.hpp"

#include <ATen/ATen.h>

#include <set>

#include "core/json.hpp"
#include "data/text/whole_file.hpp"
#include "nn/safetensors.hpp"

namespace keel::models {
namespace {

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

}  // namespace

StoredWeights::StoredWeights(const fs::path& folder, const std::function<std::string(const std::string&)>& usual_name)
    : source_(folder) {
  for (const std::string& shard : shard_names(folder)) {
    const std::string source = (folder / shard).string();
    const auto file = std::make_shared<const MappedFile>(source);
    require(!file->bytes().starts_with("version https://git-lfs"), source,
            " is a Git LFS pointer, not the weights; run git lfs pull there");
    for (const auto& [stored, tensor] : nn::open_safetensors(file, source)) {
      const std::string name = usual_name(stored);
      require(name.empty() || tensors_.emplace(name, tensor).second, source, " has '", stored,
              "', and so has another shard, or it has it under two names");
    }
  }
}

c10::ScalarType StoredWeights::usual_type() const {
  std::map<c10::ScalarType, int64_t> values{{at::kFloat, 0}};
  for (const auto& [name, tensor] : tensors_) values[tensor.dtype] += c10::multiply_integers(tensor.shape);
  return std::ranges::max_element(values, {}, [](const auto& count) { return count.second; })->first;
}

void StoredWeights::tie(const std::string& embedding, const std::string& head) {
  const auto table = tensors_.extract(head);
  if (table.empty() || tensors_.try_emplace(embedding, table.mapped()).second) return;
  require(tensors_.at(embedding).read().to(at::kFloat).equal(table.mapped().read().to(at::kFloat)), source_,
          ": config.json sets tie_word_embeddings, but ", head, " differs from ", embedding,
          ". Set it to false to use both");
}

nn::LazyTensor StoredWeights::take(const Stacked& stacked, std::vector<int64_t> shape) {
  std::vector<nn::LazyTensor> parts;
  std::set<c10::ScalarType> types;
  shape.front() = 0;
  for (const auto& [name, rows] : stacked.parts) {
    require(tensors_.contains(name), source_, " lacks the tensor '", name, "'");
    const nn::LazyTensor& part = parts.emplace_back(tensors_.extract(name).mapped());
    std::vector<int64_t> expected = shape;
    expected.front() = rows;
    if (stacked.transposed) std::ranges::reverse(expected);
    require(at::isFloatingType(part.dtype) && part.shape == expected, source_, ": '", name, "' is ", part.dtype, " ",
            at::IntArrayRef(part.shape), ", but the config asks for floating point ", at::IntArrayRef(expected));
    const auto [least, most] = part.read().aminmax();
    require(std::isfinite(least.item<float>()) && std::isfinite(most.item<float>()), source_, ": '", name,
            "' is not finite");
    shape.front() += rows;
    types.insert(part.dtype);
  }
  const bool is_narrow = types.size() == 1 && c10::elementSize(*types.begin()) == 2 && stacked.offset == 0;
  const c10::ScalarType dtype = is_narrow ? *types.begin() : at::kFloat;
  return {shape, dtype, [=] {
            std::vector<at::Tensor> values;
            values.reserve(parts.size());
            for (const nn::LazyTensor& part : parts)
              values.push_back(stacked.transposed ? part.read().t() : part.read());
            const at::Tensor whole = (values.size() == 1 ? values.front() : at::cat(values)).to(dtype);
            return stacked.offset == 0 ? whole : whole + stacked.offset;
          }};
}

void StoredWeights::require_all_taken() const {
  if (!tensors_.empty())
    throw InputError(source_, " has the tensor '", tensors_.begin()->first, "', which its config does not account for");
}

}  // namespace keel::models
