#include "nn/pieces.hpp"

#include <ATen/ATen.h>

#include "core/json.hpp"
#include "nn/safetensors.hpp"

namespace keel::nn {
namespace {

struct PiecePlace {
  PiecePlace(const std::string& name, const std::string& source) : whole(name.substr(0, name.find('@'))) {
    const Json numbers = parse_json(name.substr(whole.size() + 1), source);
    shape = reading_fields(source, [&] { return numbers.get<std::vector<int64_t>>(); });
    require(!shape.empty(), source, ": '", name, "' names no piece");
    first = shape.front();
    shape.erase(shape.begin());
    for (const int64_t extent : shape)
      require(extent > 0 && !__builtin_mul_overflow(size, extent, &size), source, ": '", name, "' has no valid shape");
  }

  std::string whole;
  int64_t first = 0;
  std::vector<int64_t> shape;
  int64_t size = 1;
};

}  // namespace

std::string piece_name(const std::string& whole, at::IntArrayRef shape, int64_t first) {
  std::vector numbers{first};
  numbers.insert(numbers.end(), shape.begin(), shape.end());
  return concat(whole, "@", Json(numbers).dump());
}

LazyTensors assembled(const LazyTensors& tensors, const std::string& source) {
  LazyTensors result;
  std::map<std::string, std::vector<std::pair<PiecePlace, LazyTensor>>> by_whole;
  for (const auto& [name, tensor] : tensors) {
    if (is_piece(name)) {
      const PiecePlace place(name, source);
      by_whole[place.whole].emplace_back(place, tensor);
    } else {
      result[name] = tensor;
    }
  }
  for (auto& [name, pieces] : by_whole) {
    std::ranges::sort(pieces, {}, [](const auto& piece) { return piece.first.first; });
    const auto& [front, of_front] = pieces.front();
    int64_t covered = 0;
    for (const auto& [place, tensor] : pieces) {
      require(place.first == covered && place.shape == front.shape && tensor.dtype == of_front.dtype, source,
              ": the pieces of '", name, "' do not fit together");
      covered += c10::multiply_integers(tensor.shape);
    }
    require(covered == front.size && !result.contains(name), source, ": the pieces of '", name, "' are not the whole");
    result[name] = {front.shape, of_front.dtype, [all = pieces] {
                      ops::Tensors flat;
                      for (const auto& piece : all) flat.push_back(piece.second.read().flatten());
                      return at::cat(flat).view(all.front().first.shape);
                    }};
  }
  return result;
}

void load_pieces(const TensorMap& targets, const LazyTensors& stored, const std::string& source) {
  for (const auto& [name, target] : targets) {
    const std::string whole = name.substr(0, name.find('@'));
    require(stored.contains(whole), source, " lacks the tensor '", whole, "'");
    if (!is_piece(name)) {
      read_into(target, stored.at(whole));
      continue;
    }
    const PiecePlace place(name, source);
    require(stored.at(whole).shape == place.shape, source, ": '", whole, "' has another shape than this model needs");
    target.detach().view(-1).copy_(stored.at(whole).read().flatten().narrow(0, place.first, target.numel()));
  }
}

}  // namespace keel::nn
