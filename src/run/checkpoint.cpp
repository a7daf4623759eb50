#include "run/checkpoint.hpp"

#include "core/json.hpp"
#include "core/sha256.hpp"
#include "nn/safetensors.hpp"

namespace keel::run {
namespace {

constexpr Format kCheckpointFormat{"keel-checkpoint", 1};
constexpr const char* kSumsFile = "SHA256SUMS";

using Write = std::function<void(std::string_view)>;

/// As sha256sum writes it, of all that `produce` writes.
std::string checksum_line(const std::string& name, const std::function<void(const Write&)>& produce) {
  Sha256 digest;
  produce([&](std::string_view piece) { digest.add(piece); });
  return concat(digest.finish_hex(), "  ", name, "\n");
}

/// Empty if there is none.
std::string stored_checksum_line(const fs::path& folder, const std::string& name) {
  std::istringstream sums(fs::exists(folder / kSumsFile) ? read_file(folder / kSumsFile) : "");
  for (std::string line; std::getline(sums, line);) {
    if (line.ends_with("  " + name)) return line + "\n";
  }
  return "";
}

}  // namespace

std::string model_checksum(const fs::path& folder) {
  return stored_checksum_line(folder, "model.safetensors").substr(0, 64);
}

void link_model(const fs::path& original, const fs::path& folder) {
  StagedPath staged(folder);
  make_folders(staged.path());
  std::string sums;
  for (const char* name : {"model.safetensors", "state.json"}) {
    link_or_copy(original / name, staged.path() / name);
    sums += stored_checksum_line(original, name);
  }
  write_file(staged.path() / kSumsFile, sums);
  staged.commit();
}

void write_checkpoint(const fs::path& folder, const TrainState& state) {
  make_folders(folder.parent_path());
  StagedPath staged(folder);
  make_folders(staged.path());
  const auto store = [&](const std::string& name, const std::function<void(const Write&)>& produce) {
    OutputFile file(staged.path() / name, OutputFile::Mode::replace);
    std::string line = checksum_line(name, [&](const Write& hash) {
      produce([&](std::string_view piece) {
        file.write(piece);
        hash(piece);
      });
    });
    file.sync();
    return line;
  };
  Json json = kCheckpointFormat.header();
  json.update(to_json(state.progress));
  std::string sums = store("model.safetensors", std::bind_front(nn::write_safetensors, std::cref(state.model)));
  sums += store("training.safetensors", std::bind_front(nn::write_safetensors, std::cref(state.training)));
  sums += store("state.json", [&](const Write& write) { write(json_text(json)); });
  store(kSumsFile, [&](const Write& write) { write(sums); });
  staged.commit();
}

nn::LazyTensors unchecked_model(const fs::path& folder) {
  const fs::path file = folder / "model.safetensors";
  return nn::open_safetensors(std::make_shared<const MappedFile>(file), file);
}

TrainState read_checkpoint(const fs::path& folder, CheckpointParts parts) {
  const auto existing = [&](const std::string& name) {
    if (!fs::is_regular_file(folder / name)) throw DamagedCheckpoint((folder / name).string(), " is missing");
    return folder / name;
  };
  const std::string sums = read_file(existing(kSumsFile));
  const auto verified = [&](const std::string& name, const auto& parse) {
    const auto file = std::make_shared<const MappedFile>(existing(name));
    if (sums.find(checksum_line(name, [&](const Write& hash) { file->stream(file->bytes(), hash); })) ==
        std::string::npos)
      throw DamagedCheckpoint((folder / name).string(), " does not match its checksum");
    return parse(file, (folder / name).string());
  };

  TrainState checkpoint;
  checkpoint.progress = verified("state.json", [](const auto& file, const std::string& source) {
    return progress_from_json(kCheckpointFormat.parse(file->bytes(), source), source);
  });
  if (parts != CheckpointParts::progress) checkpoint.model = verified("model.safetensors", nn::open_safetensors);
  if (parts == CheckpointParts::all) checkpoint.training = verified("training.safetensors", nn::open_safetensors);
  return checkpoint;
}

}  // namespace keel::run
