#include "cli/command_line.hpp"
#include "cli/formula_flags.hpp"
#include "tasks/formula_vae/commands.hpp"
#include "tasks/formula_vae/featurize/command.hpp"
#include "tasks/formula_vae/spec.hpp"

namespace keel::tasks::vae {
namespace {

void candidate_flags(CLI::App& sub, CandidateOptions& c) {
  CLI::Option* near = sub.add_option("--near", c.near, "Draw around this formula")->type_name("FORMULA");
  CLI::Option* target = sub.add_option("--target-tc", c.target_tc, "Keep the draws predicted nearest to this Tc")
                            ->check(cli::not_negative())
                            ->type_name("KELVIN");
  CLI::Option* any_target = sub.add_option("--target", c.target, "The same for any target, as in gap=1.4")
                                ->type_name("TARGET=VALUE")
                                ->excludes(target);
  const auto [up, down] = cli::add_direction(sub, c.direction);
  for (CLI::Option* direction : {up, down}) direction->excludes(target, any_target);
  CLI::Option* predictor =
      sub.add_option("--predictor", c.predictor, "The run of a property model that predicts those targets")
          ->type_name("RUN")
          ->excludes(target);
  sub.add_option("--condition", c.conditions, "The value of one of its conditions; may be repeated")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false)
      ->needs(predictor);
  sub.add_option("--between", c.between, "Draw along the line from one formula to another")
      ->expected(2)
      ->allow_extra_args(false)
      ->type_name("FORMULA")
      ->excludes(near, target, any_target, up, down);
  const auto add_elements = [&](const char* flag, Strings& symbols, const char* help) {
    sub.add_option(flag, symbols, help)->type_name("ELEMENTS")->allow_extra_args(false);
  };
  add_elements("--require", c.required, "Elements that every candidate has, as in Fe,As");
  add_elements("--forbid", c.forbidden, "Elements that no candidate has");
  sub.add_flag("--only-new", c.only_new, "Leave out repeats, and compositions that the run's table has");
  sub.add_option("--min-distance", c.min_distance,
                 "The share of atoms in which each differs from all known rows and from the others, as in 0.05")
      ->check(cli::number_where([](double x) { return x >= 0 && x <= 1; }, "from 0 to 1"));
  sub.add_flag("--charge-neutral", c.charge_neutral,
               "Keep ionic formulas only if one oxidation state per element cancels");
  sub.add_flag("--mixed-valence", c.mixed_valence,
               "Also if an element must lie between two states, as in a doped cuprate")
      ->needs("--charge-neutral");
  sub.add_option("--spread", c.spread, "How far draws stray in the latent space; by default 1, or 0.5 with --between")
      ->check(cli::number_where([](double x) { return x >= 0 && x <= 100; }, "from 0 to 100"));
  sub.add_option("--varied-share", c.varied_share,
                 "The share of draws that replace or add an element; by default 0.5, or 0 with --spread")
      ->check(cli::number_where([](double x) { return x >= 0 && x <= 1; }, "from 0 to 1"))
      ->excludes("--near", "--between");
}

void rediscovery_flags(CLI::App& sub, RediscoveryOptions& c) {
  CLI::Option* file =
      sub.add_option("--rediscover", c.file, "Count how many of these unseen formulas the candidates find")
          ->type_name("FILE")
          ->excludes("--data");
  sub.add_option("--count", c.count, "How many candidates")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->needs(file)
      ->capture_default_str();
}

void encode_flags(CLI::App& sub, EncodeCommand& c) {
  cli::add_model(sub, c.model);
  cli::add_table(sub, c.table, c.model.overrides);
}

}  // namespace

void add_commands(cli::CommandLine& line) {
  line.add_generator(formula_vae_spec(),
                     "keel generate runs/supercon --target-tc 40 --require Fe --only-new   # 20 formulas",
                     candidate_flags, generate_formulas);
  line.add_evaluator(formula_vae_spec(), rediscovery_flags, evaluate_rediscovery);
  line.add("encode", "Give formulas' latent vectors", "keel encode runs/supercon samples.csv > latents.csv",
           encode_flags);
  line.add("featurize", "Give formulas' Magpie features", "keel featurize samples.csv > features.csv", featurize_flags,
           false);
}

}  // namespace keel::tasks::vae
