#include "tasks/language_model/export_folder.hpp"

#include <algorithm>

#include "data/text/tokenizer_files.hpp"
#include "data/text/whole_file.hpp"
#include "tasks/language_model/export_gguf.hpp"

namespace keel::tasks::lm {
namespace {

/// keel writes these keys at the two ends of a config, in this order. `transformers` and PEFT sort theirs, also when
/// they save over an export, which a file that marks exports would outlast.
bool has_keels_order(const fs::path& file, const Strings& first, const Strings& last) {
  if (!fs::exists(file)) return false;
  const Json config = Json::parse(text::read_whole(file, text::kSettingsLimit), nullptr, false);
  if (!config.is_object()) return false;
  Strings keys;
  for (const auto& item : config.items()) keys.push_back(item.key());
  return std::ranges::mismatch(first, keys).in1 == first.end() &&
         std::mismatch(last.rbegin(), last.rend(), keys.rbegin(), keys.rend()).first == last.rend();
}

void require_own_export(const fs::path& folder) {
  const bool is_adapter =
      has_keels_order(folder / "adapter_config.json",
                      {"peft_type", "task_type", "r", "lora_alpha", "target_modules", "fan_in_fan_out"}, {});
  const bool is_gguf = has_own_modelfile(folder);
  require(is_adapter || is_gguf ||
              has_keels_order(folder / "config.json", {"architectures", "model_type"},
                              {"torch_dtype", "bos_token_id", "eos_token_id", "pad_token_id"}),
          folder.string(), " is not as keel export leaves a folder, so keel will not replace it; choose another --out");
  Strings own = is_adapter ? Strings{"adapter_config.json", "adapter_model.safetensors", kAdapterBaseFolder}
                           : Strings{"config.json", "model.safetensors"};
  own.emplace_back("generation_config.json");
  own.insert(own.end(), text::kTokenizerFileNames.begin(), text::kTokenizerFileNames.end());
  if (is_gguf) own = {kGgufFile, kModelfile};
  for (const fs::path& entry : fs::directory_iterator(folder)) {
    require(std::ranges::count(own, entry.filename().string()) > 0, entry.string(),
            " is no part of an export, so keel will not replace that folder; choose another --out");
    if (fs::is_directory(entry)) require_own_export(entry);
  }
}

}  // namespace

void require_exportable_to(const fs::path& out, bool overwrite) {
  if (!fs::exists(out) || (fs::is_directory(out) && fs::is_empty(out))) return;
  require(overwrite && fs::is_directory(out), out.string(),
          " exists; replace an earlier export with --overwrite, or choose another --out");
  require_own_export(out);
}

}  // namespace keel::tasks::lm
