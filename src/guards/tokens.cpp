#include "guards/tokens.hpp"

#include <ATen/ATen.h>

#include "ops/checks.hpp"
#include "ops/documents.hpp"

namespace keel::guards {
namespace {

/// Adds a check that fails if any of `bad` is set. `describe` gets the first such value and how many there are. There
/// are only a few values to a row, so the host looks through them, which spares the step three kernels.
void check_elements(Checks& checks, const std::string& guard, Action action, const at::Tensor& values,
                    const at::Tensor& bad, const std::function<std::string(int64_t value, int64_t count)>& describe) {
  if (action == Action::off) return;
  const int64_t size = values.numel();
  const int64_t columns = size / values.size(0);
  const auto first = [](Record::Values details) { return std::ranges::find(details, 1.0) - details.begin(); };
  checks.add(
      guard, action, bad.any(), {bad, values},
      [=](Record::Values details) {
        return describe(static_cast<int64_t>(details[size + first(details)]),
                        std::ranges::count(details.first(size), 1.0));
      },
      [=](Record::Values details) { return Location{first(details) / columns, first(details) % columns}; });
}

at::Tensor end_to_end(ops::Tensors tensors) {
  for (at::Tensor& tensor : tensors) tensor = tensor.flatten();
  return tensors.size() == 1 ? tensors[0] : at::cat(tensors);
}

}  // namespace

at::Tensor check_tokens(Checks& checks, const GuardConfig& config, const TokenField& field, const at::Tensor& ids) {
  return check_tokens(checks, config, std::vector{field}, ops::Tensors{ids})[0];
}

ops::Tensors check_tokens(Checks& checks, const GuardConfig& config, const std::vector<TokenField>& fields,
                          const ops::Tensors& ids) {
  const Action action = config.token_bounds;
  if (action == Action::off) return ids;
  ops::Tensors safe;
  std::vector<std::pair<int64_t, int64_t>> shapes;  // Of each field, as rows and columns.
  for (size_t i = 0; i < ids.size(); ++i) {
    safe.push_back(ids[i].clamp(0, fields[i].limit - 1));
    shapes.emplace_back(ids[i].size(0), ids[i].numel() / ids[i].size(0));
  }
  const auto find = [shapes](double place) {
    auto index = static_cast<int64_t>(place);
    size_t field = 0;
    for (; index >= shapes[field].first * shapes[field].second; ++field)
      index -= shapes[field].first * shapes[field].second;
    return std::pair(field, Location{index / shapes[field].second, index % shapes[field].second});
  };
  const bool to_unknown = config.token_repair == TokenRepair::unknown;
  const ops::Difference bad = ops::first_difference(end_to_end(ids), end_to_end(safe), checks.backend());
  checks.add(
      "token_bounds", action, bad.exists, {bad.details},
      [=](Record::Values details) {
        const TokenField& field = fields[find(details[0]).first];
        const char* repair = to_unknown && field.unknown ? ", replaced by the unknown token" : ", clamped";
        return concat(field.name, " id ", static_cast<int64_t>(details[1]), " is outside 0 to ", field.limit - 1, " (",
                      static_cast<int64_t>(details[2]), " such in the batch", action == Action::warn ? repair : "",
                      ")");
      },
      [=](Record::Values details) {
        const auto [field, location] = find(details[0]);
        return Location{location.row, location.column, fields[field].is_label};
      });
  for (size_t i = 0; i < ids.size(); ++i) {
    if (to_unknown && fields[i].unknown) safe[i] = ids[i].masked_fill(safe[i] != ids[i], *fields[i].unknown);
  }
  return safe;
}

at::Tensor check_lengths(Checks& checks, const GuardConfig& config, const at::Tensor& lengths, int64_t limit) {
  if (config.offsets == Action::off) return lengths;
  at::Tensor clamped = lengths.clamp(0, limit);
  check_elements(checks, "offsets", config.offsets, lengths, clamped != lengths, [=](int64_t length, int64_t) {
    return concat("a row's length is ", length, ", outside 0 to ", limit);
  });
  const at::Tensor empty = lengths == 0;
  const at::Tensor all_empty = empty.all();
  checks.add("empty_batch", config.empty_batch, all_empty, {},
             [](Record::Values) { return "every row of the batch is padding, so there is nothing to learn from it"; });
  check_elements(checks, "empty_row", config.empty_row, lengths, empty > all_empty, [](int64_t, int64_t count) {
    return concat("a row is all padding and adds nothing to the loss (", count, " such in the batch)");
  });
  return clamped;
}

void check_document_ends(Checks& checks, const GuardConfig& config, const at::Tensor& ends, int64_t length) {
  if (config.offsets == Action::off) return;
  check_elements(
      checks, "offsets", config.offsets, ends, ops::Documents::broken_ends(ends, length), [=](int64_t end, int64_t) {
        return concat("a document ends at ", end, ", but the ends of a sequence must rise from 0 to ", length);
      });
}

}  // namespace keel::guards
