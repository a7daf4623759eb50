#include "run/checkpoint.hpp"

#include "core/json.hpp"
#include "core/sha256.hpp"
#include "nn/pieces.hpp"
#include "nn/safetensors.hpp"

namespace keel::run {
namespace {

constexpr Format kCheckpointFormat{"keel-checkpoint", 2};
constexpr const char* kSumsFile = "SHA256SUMS";
constexpr size_t kDigestLength = 64;

using Write = std::function<void(std::string_view)>;

/// As sha256sum writes it, of all that `produce` writes.
std::string checksum_line(const std::string& name, const std::function<void(const Write&)>& produce) {
  Sha256 digest;
  produce([&](std::string_view piece) { digest.add(piece); });
  return concat(digest.finish_hex(), "  ", name, "\n");
}

std::string store(const fs::path& folder, const std::string& name, const std::function<void(const Write&)>& produce) {
  OutputFile file(folder / name, OutputFile::Mode::replace);
  std::string line = checksum_line(name, [&](const Write& hash) {
    produce([&](std::string_view piece) {
      file.write(piece);
      hash(piece);
    });
  });
  file.sync();
  return line;
}

std::string tensor_file(const char* part, int64_t shard, int64_t shards) {
  return concat(part, shards > 1 ? concat("-", shard + 1, "-of-", shards) : "", ".safetensors");
}

/// Those of the files whose names start so.
Strings stored_checksum_lines(const fs::path& folder, const std::string& start) {
  std::istringstream sums(fs::exists(folder / kSumsFile) ? read_file(folder / kSumsFile) : "");
  Strings lines;
  for (std::string line; std::getline(sums, line);) {
    if (line.find("  " + start) == kDigestLength && line.find('/') == std::string::npos) lines.push_back(line);
  }
  return lines;
}

TrainState open_checkpoint(const fs::path& folder, CheckpointParts parts, bool verifies) {
  const auto existing = [&](const std::string& name) {
    if (!fs::is_regular_file(folder / name)) throw DamagedCheckpoint((folder / name).string(), " is missing");
    return folder / name;
  };
  const std::string sums = read_file(existing(kSumsFile));
  const auto open = [&](const std::string& name) {
    auto file = std::make_shared<const MappedFile>(existing(name));
    if (verifies && sums.find(checksum_line(name, [&](const Write& hash) { file->stream(file->bytes(), hash); })) ==
                        std::string::npos)
      throw DamagedCheckpoint((folder / name).string(), " does not match its checksum");
    return file;
  };
  const std::string source = folder / "state.json";
  const Json json = kCheckpointFormat.parse(open("state.json")->bytes(), source);
  const auto shards = reading_fields(source, [&] { return json.at("shards").get<int64_t>(); });
  const auto tensors = [&](const char* part) {
    nn::LazyTensors all;
    for (int64_t shard = 0; shard < shards; ++shard) {
      const std::string name = tensor_file(part, shard, shards);
      all.merge(nn::open_safetensors(open(name), folder / name));
    }
    return nn::assembled(all, folder);
  };

  TrainState checkpoint{progress_from_json(json, source)};
  if (parts != CheckpointParts::progress) checkpoint.model = tensors("model");
  if (parts == CheckpointParts::all) checkpoint.training = tensors("training");
  return checkpoint;
}

}  // namespace

std::string model_checksum(const fs::path& folder) {
  const Strings lines = stored_checksum_lines(folder, "model");
  return lines.size() > 1 ? sha256_hex(join(lines, "\n")) : join(lines, "").substr(0, kDigestLength);
}

void link_model(const fs::path& original, const fs::path& folder) {
  StagedPath staged(folder);
  make_folders(staged.path());
  const Strings lines = stored_checksum_lines(original, "model") + stored_checksum_lines(original, "state.json");
  for (const std::string& line : lines) {
    const std::string name = line.substr(kDigestLength + 2);
    link_or_copy(original / name, staged.path() / name);
  }
  write_file(staged.path() / kSumsFile, join(lines, "\n") + "\n");
  staged.commit();
}

std::string write_shard(const fs::path& folder, const TrainState& state) {
  const auto write = [&](const char* part, const nn::LazyTensors& tensors) {
    return store(folder, tensor_file(part, state.shard, state.shards),
                 std::bind_front(nn::write_safetensors, std::cref(tensors)));
  };
  const std::string of_model = write("model", state.model);
  return of_model + write("training", state.training);
}

StagedCheckpoint::StagedCheckpoint(const fs::path& folder, const TrainState& state) : staged_(folder) {
  make_folders(folder.parent_path());
  make_folders(staged_.path());
  await_others_ = state.shards > 1 ? state.order_other_shards(staged_.path()) : [] { return std::string(); };
}

void StagedCheckpoint::write(const TrainState& state) {
  std::string sums;
  try {
    sums = write_shard(staged_.path(), state);
  } catch (const WriteError&) {
    await_others_();
    throw;
  }
  sums += await_others_();
  Json json = kCheckpointFormat.header();
  json["shards"] = state.shards;
  json.update(to_json(state.progress));
  sums += store(staged_.path(), "state.json", [&](const Write& write) { write(json_text(json)); });
  store(staged_.path(), kSumsFile, [&](const Write& write) { write(sums); });
  staged_.commit();
}

TrainState read_checkpoint(const fs::path& folder, CheckpointParts parts) {
  return open_checkpoint(folder, parts, true);
}

TrainState unchecked_checkpoint(const fs::path& folder, CheckpointParts parts) {
  return open_checkpoint(folder, parts, false);
}

}  // namespace keel::run
