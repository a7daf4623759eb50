#include "commands/launched.hpp"

#include "commands/starting_weights.hpp"
#include "core/log.hpp"
#include "core/version.hpp"
#include "errors/diagnose.hpp"

namespace keel::commands {
namespace {

std::string ranks_text(int count) { return concat(count, count == 1 ? " rank" : " ranks"); }

/// Files may lie elsewhere on another machine; their content is compared.
distributed::Message facts_of(const Job& job, const train::Training& training) {
  distributed::Message facts = {
      {"keel's version", version()},
      {"the device", job.runtime.device().is_cuda() ? "a GPU" : "the CPU"},
      {"the precision", precision_name(job.runtime.precision())},
      {"the fingerprint of the data", training.data_fingerprint},
      {"train.init_from", training.train.init_from.empty() ? "not set" : "set"},
      {"--no-guards", job.runtime.options().no_guards ? "on" : "off"},
      {"--stop-after", training.stop_after ? concat(*training.stop_after) : "not given"},
      {"--inject", training.injections.empty() ? "not given" : join(training.injections, " ")}};
  for (const auto& [key, value] : job.settings.config.resolved()) {
    if (!job.settings.is_source(key) && key != kTrainedTokens) facts[key] = value;
  }
  return facts;
}

}  // namespace

int as_rank(const Settings& settings, RuntimeOptions options,
            const std::function<int(distributed::ProcessGroup&, const RuntimeOptions&)>& work) {
  const auto launch = distributed::Launch::read([](const char* name) { return std::getenv(name); });
  if (!launch) return work(distributed::ProcessGroup::alone(), options);
  const int64_t rows = settings.train.rows_per_step();
  settings.config.check(rows >= launch->size, "train.batch_size",
                        concat("the ranks share the ", rows, " rows of a step, and ", launch->launcher, " started ",
                               launch->size, " of them. Raise train.accumulation"));
  settings.config.check(settings.guards.out_of_memory != guards::OutOfMemory::split, "guards.out_of_memory",
                        "ranks cannot split a step. Try the config in one process, which finds a batch that fits");
  if (launch->rank > 0) log::keep_to_errors();
  log::info("meeting ", ranks_text(launch->size), " of ", launch->launcher, " at ", launch->address, ":", launch->port);
  distributed::ProcessGroup group(*launch, settings.train.rank_timeout_seconds);
  try {
    options.local_rank = launch->local_rank;
    return work(group, options);
  } catch (const std::exception& error) {
    if (!group.is_launched()) throw;
    const auto* own = dynamic_cast<const Error*>(&error);
    if (const auto code = own != nullptr ? own->code() : errors::plain_error_code(error))
      group.raise({.message = error.what(), .code = *code});
    const Failure failure = errors::diagnose(error);
    group.raise({.message = concat(failure.guard, ": ", failure.message), .code = failure.code});
  }
}

void connect_ranks(const Job& job, const train::Training& training) {
  distributed::ProcessGroup& group = *training.group;
  if (!group.is_launched()) return;
  const std::vector<distributed::Message> all = group.all_gather(facts_of(job, training));
  for (int rank = 1; rank < group.world_size(); ++rank) {
    for (const auto& fact : all[0].items()) {
      const std::string other = all[rank].value(fact.key(), "not set");
      if (fact.value() == other) continue;
      group.leave();
      throw InputError("the ranks must have the same job, but ", fact.key(), " is ", fact.value().get<std::string>(),
                       " on rank 0 and ", other, " on rank ", rank);
    }
  }
  const std::string library = group.connect(job.runtime.device());
  log::info("each step's rows are shared among ", ranks_text(group.world_size()), ", and gradients summed with ",
            library);
}

}  // namespace keel::commands
