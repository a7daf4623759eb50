#include <iostream>

#include "chem/queries.hpp"
#include "tasks/formula_vae/commands.hpp"
#include "tasks/formula_vae/trained_vae.hpp"

namespace keel::tasks::vae {

int execute(const EncodeCommand& command, const RuntimeOptions& options) {
  const commands::TrainedModel trained(properties::without_input_settings(command.model), options);
  const TrainedVae run(trained);
  const chem::Table table = chem::read_queries(command.table, command.model.overrides, run.config.data.table);
  const at::Tensor latents = run.model.latents(formulas_of(table.rows));
  warn_of_unseen_elements(run, table);

  const size_t units = latents.size(1);
  Strings columns(units);
  for (size_t unit = 0; unit < units; ++unit) columns[unit] = concat("z", unit);
  const auto append = [&](std::string& line, size_t i) {
    chem::append_numbers<float>(line, {latents.const_data_ptr<float>() + i * units, units});
    line += concat(",", run.known.unseen_elements(table.rows[i].formula), ",");
  };
  chem::write_answers(std::cout, table, columns + Strings{"unseen_elements", chem::kLeftOutColumn}, append);
  return 0;
}

}  // namespace keel::tasks::vae
