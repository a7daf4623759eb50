#include "chem/table.hpp"

namespace keel::chem {
namespace {

constexpr size_t kMostColumns = 64;

TableOptions read_shared_options(Config& config) {
  TableOptions options;
  options.formula_column = config.text("data.formula_column", options.formula_column);
  options.unknown_amounts =
      config.choice("data.unknown_amounts", options.unknown_amounts,
                    {{"leave_out", UnknownAmounts::leave_out}, {"nominal", UnknownAmounts::nominal}});
  options.duplicates = config.choice("data.duplicates", options.duplicates,
                                     {{"keep", Duplicates::keep},
                                      {"mean", Duplicates::mean},
                                      {"median", Duplicates::median},
                                      {"max", Duplicates::max}});
  options.keep_outliers = config.choice("data.outliers", false, {{"leave_out", false}, {"keep", true}});
  options.strict = config.flag("data.strict", options.strict);
  options.encoding = config.text("data.encoding", options.encoding);
  options.decimal = table::read_decimal_setting(config);
  options.amounts = config.choice("data.amounts", options.amounts,
                                  {{"ask", Amounts::unknown},
                                   {"auto", Amounts::atomic_unless_named},
                                   {"atomic", Amounts::atomic},
                                   {"weight", Amounts::weight}});
  options.balance = config.text("data.balance", "");
  config.check(options.balance.empty() || atomic_number(options.balance) > 0, "data.balance",
               "expected an element's symbol, such as Fe");
  HoldOut& hold_out = options.hold_out;
  hold_out.test_fold = config.text("data.test_fold", "");
  hold_out.folds = config.integer("data.folds", hold_out.folds, 2, 100);
  hold_out.val_share = config.number("data.val_share", hold_out.val_share, {0, 0.25});
  return options;
}

}  // namespace

Strings TableOptions::words_of(const std::string& name) const {
  Strings words;
  for (const std::string& category : categories) {
    if (category.starts_with(name + "=")) words.push_back(category.substr(name.size() + 1));
  }
  return words;
}

Strings TableOptions::expanded(const Strings& names) const {
  Strings all;
  for (const std::string& name : names) {
    if (words_of(name).empty()) all.push_back(name);
    for (const std::string& word : words_of(name)) all.push_back(concat(name, "=", word));
  }
  return all;
}

TableOptions TableOptions::read(Config& config) {
  TableOptions options = read_shared_options(config);
  options.tc_column = config.text("data.tc_column", options.tc_column);
  options.zero_tc =
      config.choice("data.zero_tc", options.zero_tc, {{"missing", ZeroTc::missing}, {"measured", ZeroTc::measured}});
  return options;
}

TableOptions TableOptions::read_properties(Config& config) {
  TableOptions options = read_shared_options(config);
  options.finds_tc = false;
  options.hold_out.takes_shares = true;
  const auto names = [&](const char* key) {
    Strings given = config.texts(key);
    config.check(given.size() <= kMostColumns, key, concat("the limit is ", kMostColumns, " columns"));
    config.check(std::ranges::none_of(given, &std::string::empty), key, "a name is empty");
    return given;
  };
  options.targets = names("data.targets");
  options.conditions = names("data.conditions");
  options.categories = config.texts("data.categories");
  options.hold_out.test_share = config.number("data.test_share", options.hold_out.test_share, {0, 0.5});
  return options;
}

}  // namespace keel::chem
