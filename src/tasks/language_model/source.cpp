#include "tasks/language_model/source.hpp"

#include "data/text/whole_file.hpp"
#include "models/transformer/hf_generation.hpp"

namespace keel::tasks::lm {
namespace {

constexpr Format kSourceFormat{"keel-source", 1};

}  // namespace

std::optional<Source> Source::of_run(const fs::path& run) {
  const fs::path file = run / kSourceFile;
  if (!fs::exists(file)) return std::nullopt;
  const Json stored = kSourceFormat.parse(text::read_whole(file, text::kSettingsLimit), file);
  return reading_fields(file, [&] {
    Source source{stored.at("precision"), stored.at("generation")};
    require(std::ranges::count(Strings{"fp32", "bf16", "fp16"}, source.precision) > 0 &&
                models::default_sampling(source.generation, true).repetition_penalty > 0,
            file.string(), " is damaged: it has an unknown precision, or a repetition_penalty that is not above 0");
    if (const Json original = stored.value("original", Json()); !original.is_null())
      source.original =
          Original{original.at("folder"), original.at("model_type"), original.at("config"), original.at("checksum")};
    return source;
  });
}

std::string Source::text() const {
  Json stored = kSourceFormat.header();
  stored.update({{"precision", precision}, {"generation", generation}});
  if (original)
    stored["original"] = {{"folder", original->folder},
                          {"model_type", original->model_type},
                          {"config", original->config},
                          {"checksum", original->checksum}};
  return json_text(stored);
}

void inherit_source(const fs::path& origin, const fs::path& folder) {
  // A run that is resumed has its own, and another model may have taken its origin's place.
  const bool inherits = !origin.empty() && !fs::exists(folder / "config.yaml");
  if (const auto source = inherits ? Source::of_run(origin) : std::nullopt)
    write_file(folder / kSourceFile, source->text());
}

std::string precision_name(c10::ScalarType type) {
  return type == c10::kBFloat16 ? "bf16" : type == c10::kHalf ? "fp16" : "fp32";
}

}  // namespace keel::tasks::lm
