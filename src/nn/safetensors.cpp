#include "nn/safetensors.hpp"

#include <ATen/ATen.h>

#include <bit>
#include <cstring>

#include "core/json.hpp"

namespace keel::nn {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMaxHeaderBytes = 4 << 20;
constexpr size_t kMaxDimensions = 8;

constexpr std::array<std::pair<std::string_view, c10::ScalarType>, 10> kTypeNames = {{{"F64", at::kDouble},
                                                                                      {"F32", at::kFloat},
                                                                                      {"F16", at::kHalf},
                                                                                      {"BF16", at::kBFloat16},
                                                                                      {"I64", at::kLong},
                                                                                      {"I32", at::kInt},
                                                                                      {"I16", at::kShort},
                                                                                      {"I8", at::kChar},
                                                                                      {"U8", at::kByte},
                                                                                      {"BOOL", at::kBool}}};

struct StoredTensor {
  std::string name;
  c10::ScalarType type;
  std::vector<int64_t> shape;
  uint64_t begin;
  uint64_t end;
};

StoredTensor read_entry(const std::string& name, const Json& entry, const std::string& source) {
  const auto type_name = entry.at("dtype").get<std::string>();
  const auto type = std::ranges::find(kTypeNames, type_name, [](const auto& pair) { return pair.first; });
  require(type != kTypeNames.end(), source, ": '", name, "' has the type ", type_name, ", which keel does not read");
  const auto whole_numbers = [&](const char* field) {
    const Json& list = entry.at(field);
    require(
        list.is_array() && list.size() <= kMaxDimensions &&
            std::all_of(list.begin(), list.end(),
                        [](const Json& x) { return x.is_number_unsigned() && x.get<uint64_t>() < uint64_t{1} << 62; }),
        source, ": the ", field, " of '", name, "' must be up to ", kMaxDimensions, " whole numbers");
    return list.get<std::vector<int64_t>>();
  };
  const std::vector<int64_t> shape = whole_numbers("shape");
  const std::vector<int64_t> offsets = whole_numbers("data_offsets");
  // The extent leaves out zeros, since strides overflow even in an empty tensor.
  auto extent = static_cast<int64_t>(c10::elementSize(type->second));
  for (const int64_t size : shape)
    require(!__builtin_mul_overflow(extent, std::max<int64_t>(size, 1), &extent), source, ": '", name,
            "' is too large");
  const int64_t bytes = std::ranges::count(shape, 0) > 0 ? 0 : extent;
  require(offsets.size() == 2 && offsets[1] - offsets[0] == bytes, source, ": the offsets of '", name,
          "' do not span its ", bytes, " bytes");
  return {name, type->second, shape, static_cast<uint64_t>(offsets[0]), static_cast<uint64_t>(offsets[1])};
}

struct Contents {
  std::vector<StoredTensor> tensors;
  std::string_view data;
};

Contents read_header(std::string_view bytes, const std::string& source) {
  uint64_t length = 0;
  require(bytes.size() >= sizeof length, source, " is too short to be a safetensors file");
  std::memcpy(&length, bytes.data(), sizeof length);
  require(length <= kMaxHeaderBytes && length <= bytes.size() - sizeof length, source,
          " is truncated or no safetensors file: it announces a header of ", length, " bytes, and the limit is 4 MiB");
  const Json header = parse_json(bytes.substr(sizeof length, length), source);
  require(header.is_object(), source, ": the header is no JSON object");
  const std::string_view data = bytes.substr(sizeof length + length);

  std::vector<StoredTensor> stored;
  for (const auto& item : header.items()) {
    if (item.key() != "__metadata__")
      stored.push_back(reading_fields(source, [&] { return read_entry(item.key(), item.value(), source); }));
  }
  std::ranges::sort(stored, {}, [](const StoredTensor& tensor) { return std::pair(tensor.begin, tensor.end); });
  uint64_t covered = 0;
  for (const StoredTensor& tensor : stored) {
    require(tensor.begin == covered, source, ": '", tensor.name, "' overlaps the tensor before it, or leaves a gap");
    covered = tensor.end;
  }
  require(covered == data.size(), source, " has ", data.size(), " bytes of data, but its header describes ", covered);
  for (const StoredTensor& tensor : stored) {
    require(tensor.type != at::kBool || std::ranges::all_of(data.substr(tensor.begin, tensor.end - tensor.begin),
                                                            [](char byte) { return byte == 0 || byte == 1; }),
            source, ": '", tensor.name, "' holds a bool that is neither 0 nor 1");
  }
  return {stored, data};
}

struct FileReader {
  void fill(const at::Tensor& target) const {
    const at::Tensor target_bytes = target.as_strided({target.numel()}, {1}).view(at::kByte);
    int64_t done = 0;
    file->stream(bytes, [&](std::string_view piece) {
      const int64_t size = std::ssize(piece);
      const at::Tensor source = at::from_blob(const_cast<char*>(piece.data()), {size}, at::kByte);
      target_bytes.narrow(0, std::exchange(done, done + size), size).copy_(source);
    });
  }

  at::Tensor operator()() const {
    at::Tensor tensor = at::empty(entry.shape, entry.type);
    fill(tensor);
    return tensor;
  }

  std::shared_ptr<const MappedFile> file;
  StoredTensor entry;
  std::string_view bytes;
};

}  // namespace

void write_safetensors(const LazyTensors& tensors, const std::function<void(std::string_view)>& write) {
  // Wide types first, so that every tensor is aligned in the file.
  std::vector<std::pair<std::string, LazyTensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return c10::elementSize(entry.second.dtype); });
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  size_t size = 0;
  for (const auto& [name, tensor] : ordered) {
    const auto type = std::ranges::find(kTypeNames, tensor.dtype, [](const auto& pair) { return pair.second; });
    require(type != kTypeNames.end(), "'", name, "' has the type ", tensor.dtype, ", which safetensors lacks");
    const size_t end = size + c10::multiply_integers(tensor.shape) * c10::elementSize(tensor.dtype);
    header[name] = {{"dtype", type->first}, {"shape", tensor.shape}, {"data_offsets", {size, end}}};
    size = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();

  write(std::string(reinterpret_cast<const char*>(&length), sizeof length) + text);
  for (const auto& [name, tensor] : ordered) {
    const at::Tensor host = tensor.read().detach().cpu().contiguous();
    TORCH_INTERNAL_ASSERT(host.sizes() == tensor.shape && host.scalar_type() == tensor.dtype, name);
    write({static_cast<const char*>(host.const_data_ptr()), host.nbytes()});
  }
}

std::string to_safetensors(const TensorMap& tensors) {
  std::string bytes;
  write_safetensors(tensors, [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

LazyTensors open_safetensors(const std::shared_ptr<const MappedFile>& file, const std::string& source) {
  const Contents contents = read_header(file->bytes(), source);
  LazyTensors tensors;
  for (const StoredTensor& entry : contents.tensors) {
    tensors[entry.name] = {entry.shape, entry.type,
                           FileReader{file, entry, contents.data.substr(entry.begin, entry.end - entry.begin)}};
  }
  return tensors;
}

void read_into(const at::Tensor& target, const LazyTensor& stored) {
  const auto* reader = stored.read.target<FileReader>();
  if (reader != nullptr && target.sizes() == reader->entry.shape && target.scalar_type() == reader->entry.type &&
      target.is_contiguous()) {
    reader->fill(target.detach());
  } else {
    target.detach().copy_(stored.read());
  }
}

TensorMap from_safetensors(std::string_view bytes, const std::string& source) {
  const Contents contents = read_header(bytes, source);
  TensorMap tensors;
  for (const StoredTensor& entry : contents.tensors) {
    const at::Tensor& tensor = tensors[entry.name] = at::empty(entry.shape, entry.type);
    std::ranges::copy(contents.data.substr(entry.begin, entry.end - entry.begin),
                      static_cast<char*>(tensor.data_ptr()));
  }
  return tensors;
}

}  // namespace keel::nn
