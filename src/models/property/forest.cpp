#include "models/property/forest.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <span>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "core/python.hpp"
#include "core/resources.hpp"

namespace keel::models {
namespace {

constexpr PythonPackage kScikitLearn{
    "sklearn", "growing trees needs scikit-learn",
    "`apt-get install python3-sklearn` or `python3 -m pip install scikit-learn`, or set the model's `trees` to 0"};

/// So far below any feature that a split on it parts the gaps from all values.
constexpr double kGap = -1e32;

std::string_view bytes_of(const at::Tensor& contiguous) {
  return {static_cast<const char*>(contiguous.const_data_ptr()), contiguous.nbytes()};
}

at::Tensor read_floats(const fs::path& file) {
  const std::string bytes = read_file(file);
  at::Tensor values = at::empty({static_cast<int64_t>(bytes.size() / sizeof(float))});
  std::copy_n(bytes.data(), values.nbytes(), static_cast<char*>(values.data_ptr()));
  return values;
}

}  // namespace

Forest::Forest(nn::Parameters& parameters, const std::string& name, int64_t trees)
    : sizes_(parameters.add(name + ".sizes", {trees}, {}, nn::Kind::buffer)),
      nodes_(parameters.add(name + ".nodes", {0, 3}, {}, nn::Kind::buffer)) {}

at::Tensor Forest::fit(const at::Tensor& features, const at::Tensor& values, const at::Tensor& folds,
                       int64_t fold_trees, uint64_t seed) const {
  if (values.isnan().all().item<bool>()) {
    sizes_.fill_(1);
    nodes_.resize_({sizes_.size(0), 3}).copy_(at::tensor({-1.0F, 0.0F, 0.0F}));
    return at::zeros({values.size(0), fold_trees});
  }
  const TempFolder folder;
  const at::Tensor table =
      at::cat({features.nan_to_num(kGap), folds.to(at::kFloat).unsqueeze(1), values.unsqueeze(1)}, 1).contiguous();
  folder.write("table", bytes_of(table));
  Strings command = python_command(resource("src/models/property/grow_trees.py").value(), kScikitLearn);
  command.push_back(folder.path());
  for (const int64_t number : {table.size(1), sizes_.size(0), fold_trees, int64_t{at::get_num_threads()},
                               static_cast<int64_t>(seed % UINT32_MAX)})
    command.push_back(concat(number));
  const ChildResult result = Child(command).wait();
  if (result.exit_code != 0) {
    throw CheckError(command[0], " ended with code ", result.exit_code, " while it was growing trees",
                     result.err.empty() ? "; it may have run out of memory" : ":\n", result.err);
  }
  log::info(result.out);
  const at::Tensor nodes = read_floats(folder / "nodes").view({-1, 3});
  sizes_.copy_(read_floats(folder / "sizes"));
  nodes_.resize_(nodes.sizes()).copy_(nodes);
  return read_floats(folder / "held_out").view({values.size(0), fold_trees});
}

at::Tensor Forest::operator()(const at::Tensor& features) const {
  const at::Tensor sizes = sizes_.to(at::kCPU, at::kLong);
  const at::Tensor all_nodes = nodes_.cpu();
  const auto nodes = all_nodes.accessor<float, 2>();
  const at::Tensor filled = features.nan_to_num(kGap);
  const auto rows = filled.accessor<float, 2>();
  at::Tensor result = at::empty({sizes.size(0), features.size(0)});
  auto* next = result.data_ptr<float>();
  int64_t root = 0;
  for (const int64_t size : std::span(sizes.const_data_ptr<int64_t>(), sizes.size(0))) {
    require(size > 0 && size <= nodes.size(0) - root, "the model's trees are damaged");
    for (int64_t row = 0; row < rows.size(0); ++row) {
      int64_t node = root;
      while (nodes[node][0] >= 0) {
        const auto split = nodes[node];
        if (!(split[0] < static_cast<float>(rows.size(1)) && split[2] >= 1 &&
              split[2] < static_cast<float>(root + size - node)))
          throw InputError("the model's trees are damaged");
        node += rows[row][static_cast<int64_t>(split[0])] <= split[1] ? 1 : static_cast<int64_t>(split[2]);
      }
      *next++ = nodes[node][1];
    }
    root += size;
  }
  return result.t();
}

}  // namespace keel::models
