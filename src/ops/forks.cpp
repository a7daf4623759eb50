#include "ops/forks.hpp"

#include <ATen/ATen.h>

#include "ops/autograd.hpp"

namespace keel::ops {
namespace {

at::Tensor starts_of(const at::Tensor& ends) { return at::constant_pad_nd(ends.slice(1, 0, -1), {1, 0}); }

Documents cut_at(const at::Tensor& cuts, const at::Tensor& ends, int64_t length) {
  return Documents::packed(at::stack({cuts, ends}, 2).flatten(1), length);
}

}  // namespace

Forks::Forks(const at::Tensor& stem_ends, const at::Tensor& first_ends, const at::Tensor& ends, int64_t length)
    : first_(cut_at(first_ends, ends, length)),
      second_(cut_at(starts_of(ends) + first_ends - stem_ends, ends, length)) {
  const at::Tensor document = at::div(first_.numbers(), 2, "floor");
  const at::Tensor row_starts = at::arange(0, first_.tokens(), length, ends.options()).unsqueeze(1);
  const auto of_token = [&](const at::Tensor& places) {
    return (places + row_starts).flatten().index_select(0, document);
  };
  const at::Tensor start = of_token(starts_of(ends));
  const at::Tensor stem = of_token(stem_ends) - start;
  const at::Tensor both = of_token(first_ends) - start;
  const at::Tensor token = at::arange(first_.tokens(), ends.options());
  is_second_ = token >= start + both;
  // The stem and the first branch change places.
  const auto rotated = [&](const at::Tensor& by) {
    const at::Tensor within = (token - start + by).remainder(both.clamp_min(1));
    return at::where(is_second_, token, start + within).clamp(0, first_.tokens() - 1);
  };
  sources_ = rotated(stem);
  places_ = rotated(-stem);
}

KeyValue Forks::moved(const KeyValue& keys) const {
  const auto move = [&](const at::Tensor& x) {
    return differentiable(
        {x}, [&](Tensors&) { return Tensors{x.index_select(0, sources_)}; },
        [places = places_](const Tensors&, const Tensors& d) { return Tensors{d[0].index_select(0, places)}; })[0];
  };
  return {move(keys.k), move(keys.v)};
}

at::Tensor Forks::merged(const at::Tensor& of_first, const at::Tensor& of_second) const {
  std::vector<int64_t> shape(of_first.dim(), 1);
  shape[0] = -1;
  return at::where(is_second_.view(shape), of_second, of_first);
}

}  // namespace keel::ops
