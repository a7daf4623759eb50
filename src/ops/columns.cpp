#include "ops/columns.hpp"

#include <ATen/ATen.h>

#include "ops/autograd.hpp"

namespace keel::ops {
namespace {

int64_t row_size(const at::Tensor& x) { return c10::multiply_integers(x.sizes().slice(1)); }

bool lies_beside(const at::Tensor& left, const at::Tensor& right) {
  return left.is_alias_of(right) && left.size(0) == right.size(0) && left.stride(0) == right.stride(0) &&
         left.stride(-1) == 1 && right.stride(-1) == 1 &&
         right.storage_offset() == left.storage_offset() + row_size(left);
}

}  // namespace

Tensors split_columns(const at::Tensor& x, at::IntArrayRef widths) {
  const auto forward = [&](Tensors&) { return x.detach().split_with_sizes(widths, 1); };
  return differentiable({x}, forward, [sizes = x.sizes().vec()](const Tensors&, const Tensors& d) {
    const bool are_joined = std::ranges::adjacent_find(d, std::not_fn(lies_beside)) == d.end();
    return Tensors{are_joined ? d[0].as_strided(sizes, {d[0].stride(0), 1}) : at::cat(d, 1)};
  });
}

Tensors room_side_by_side(const Tensors& parts) {
  Tensors room;
  while (room.size() < parts.size()) {
    const at::Tensor& first = parts[room.size()];
    std::vector<int64_t> widths{row_size(first)};
    for (size_t i = room.size() + 1; i < parts.size() && lies_beside(parts[i - 1], parts[i]); ++i)
      widths.push_back(row_size(parts[i]));
    for (const at::Tensor& own :
         first.new_empty({first.size(0), c10::sum_integers(widths)}).split_with_sizes(widths, 1))
      room.push_back(own.view(parts[room.size()].sizes()));
  }
  return room;
}

}  // namespace keel::ops
