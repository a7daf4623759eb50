#include "tasks/language_model/export_gguf.hpp"

#include <ATen/ATen.h>

#include "core/process.hpp"
#include "core/python.hpp"
#include "core/resources.hpp"
#include "core/sha256.hpp"
#include "data/chat/conversation.hpp"
#include "data/text/tokenizer_json.hpp"
#include "data/text/whole_file.hpp"
#include "models/transformer/gguf/gguf.hpp"
#include "models/transformer/hf_export.hpp"
#include "models/transformer/hf_generation.hpp"
#include "tasks/language_model/modelfile.hpp"
#include "tasks/language_model/source.hpp"

namespace keel::tasks::lm {
namespace {

constexpr PythonPackage kGgufPackage{"gguf", "writing GGUF needs llama.cpp's package gguf", "pip install gguf"};

std::string signed_modelfile(const std::string& lines) {
  return concat("# Written by keel export (", sha256_hex(lines).substr(0, 12), ")\n", lines);
}

/// Ollama's own defaults would sample otherwise, and penalise repeats even at a temperature of 0.
std::string sampling_parameters(const fs::path& run) {
  const std::optional<Source> source = Source::of_run(run);
  const ops::SamplingOptions usual =
      source ? models::default_sampling(source->generation, false) : ops::SamplingOptions();
  return concat("PARAMETER temperature ", usual.temperature, "\nPARAMETER top_k ", usual.top_k, "\nPARAMETER top_p ",
                usual.top_p, "\nPARAMETER repeat_penalty ", usual.repetition_penalty, "\nPARAMETER repeat_last_n -1\n");
}

text::BpeSpec tokenizer_spec(const LmDataConfig& data, const TempFolder& folder) {
  for (const auto& [name, content] : text::exported_tokenizer(data.tokenizer, data.tokenizing))
    folder.write(name, content);
  return text::read_tokenizer_json(folder / "tokenizer.json", data.tokenizing.declared_tokens);
}

}  // namespace

void write_gguf(const LmTask& task, const fs::path& run, const nn::LazyTensors& weights, const std::string& kind,
                const fs::path& folder, const PendingOutput& pending) {
  const models::CausalLmConfig& model = task.config().model;
  const text::Tokenizer& tokenizer = task.tokenizer();
  require(model.decoder.layers_with(nn::AttentionKind::nsa) == 0,
          "llama.cpp has no Native Sparse Attention; export this model without --gguf");
  std::ignore = models::hf_config(model, task.vocabulary());
  const Strings writer = python_command(resource("src/models/transformer/gguf/write.py").value(), kGgufPackage);
  Json keys = models::gguf::model_keys(model, task.vocabulary());

  std::vector<int64_t> stops = task.stop_tokens(run);
  std::erase_if(stops, [&](int64_t id) { return id >= task.vocabulary(); });
  std::string modelfile = concat("FROM ./", kGgufFile, "\n");
  if (chat::has_template(task.chat_options())) {
    chat::ChatTemplate chat_template(task.chat_options(), tokenizer, run);
    keys["tokenizer.chat_template"] = chat_template.named_sources();
    modelfile += ollama_template(chat_template, tokenizer.decode(tokenizer.prefix_ids()), run);
    if (const auto end = chat_template.end_token({{"messages", Json::array({chat::message("user", "?")})}}, run)) {
      std::erase(stops, *end);
      stops.insert(stops.begin(), *end);
    }
  }
  const TempFolder scratch;
  keys.update(models::gguf::tokenizer_keys(tokenizer_spec(task.config().data, scratch), stops));
  make_folders(folder);
  write_file(folder / kModelfile, signed_modelfile(modelfile + sampling_parameters(run)));

  // It is as large as the result, so it lies on the same disk.
  const fs::path tensors_file = folder / "tensors.safetensors";
  nn::LazyTensors tensors = models::gguf::tensors(weights, model, task.vocabulary());
  for (auto& [name, tensor] : tensors)
    tensor.dtype = tensor.shape.size() == 1 || name.starts_with("position") ? at::kFloat : at::kHalf;
  pending.write_tensors(tensors_file, tensors);
  const Strings arguments{scratch.write("keys.json", json_text(keys, -1)), tensors_file, kind, folder / kGgufFile};
  const ChildResult result = Child(writer + arguments).wait();
  pending.stop_if_interrupted();
  if (result.exit_code != 0) throw WriteError("cannot write ", kGgufFile, ": ", result.err);
  fs::remove(tensors_file);
}

bool has_own_modelfile(const fs::path& folder) {
  if (!fs::exists(folder / kModelfile)) return false;
  const std::string text = text::read_whole(folder / kModelfile, text::kSettingsLimit);
  return text == signed_modelfile(text.substr(text.find('\n') + 1));
}

}  // namespace keel::tasks::lm
