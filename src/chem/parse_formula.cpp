// The grammar, after strip_markup, with spaces allowed between any two items:
//   formula = part { ( "*" | sign ) part }       part  = [ amount ] group
//   group   = { ( symbol | "(" group ")" ) [ amount ] }
//   amount  = value | "(" value ")"              value = product { sign product }
//   product = ( number | [ number ] variable ) [ "/" number ]
// A sign joins parts only if the first has an amount. Within a value, a product after a sign must hold a variable.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <stdexcept>

#include "chem/formula.hpp"
#include "chem/markup.hpp"
#include "chem/notation.hpp"
#include "chem/shorthand.hpp"
#include "core/characters.hpp"
#include "core/encoding.hpp"
#include "core/strings.hpp"

namespace keel::chem {
namespace {

/// Unwinds the parser; it never leaves `parse_formula`.
struct Refusal : std::runtime_error {
  template <typename... Parts>
  explicit Refusal(const char* why, const Parts&... parts) : std::runtime_error(concat(parts...)), reason(why) {}
  const char* reason;
};

struct Amount {
  std::string digits;
  double value = 0;
};

Amount written_amount(std::string_view digits) {
  Amount amount{std::string(digits)};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), amount.value);
  if (error != std::errc() || end != digits.data() + digits.size())
    throw Refusal("malformed", "'", digits, "' is not a number");
  return amount;
}

void check_range(double value) {
  if (value > kMaxAmount || (value > 0 && value < kMinAmount)) {
    throw Refusal("malformed", "an amount of ", value, " is outside ", kMinAmount, " to ", kMaxAmount);
  }
}

Amount computed_amount(double value) {
  check_range(value);
  std::string digits = amount_digits(value);
  const Amount rounded = written_amount(digits);
  return std::abs(rounded.value - value) <= 1e-14 * value ? rounded : Amount{std::move(digits), value};
}

void append_scaled(Formula& formula, Formula terms, double factor) {
  for (Term& term : terms) {
    if (factor != 1) {
      Amount scaled = computed_amount(term.amount * factor);
      term = {term.element, std::move(scaled.digits), scaled.value};
    }
    formula.push_back(std::move(term));
  }
}

bool is_solvent(std::string_view text) {
  std::string molecule(text);
  std::erase_if(molecule, [](char c) { return is_one_of(c, " ()[]"); });
  return molecule == "H2O" || molecule == "D2O" || molecule == "NH3";
}

class FormulaParser {
 public:
  FormulaParser(std::string text, ParseOptions options) : text_(std::move(text)), options_(std::move(options)) {
    unused_ = take_assignments(text_);
    options_.variables.insert(unused_.begin(), unused_.end());
  }

  Formula parse() {
    if (text_.empty()) throw Refusal("empty", "there is no formula");
    if (is_alloy_designation(text_)) refuse_percentages();
    Formula formula;
    const bool has_dots = text_.find('*') != std::string::npos;
    size_t parts = 0;
    do {
      const size_t start = at_;
      const std::optional<Amount> factor = at_number() && has_dots ? number() : leading_amount();
      if (parts == 0 && factor && !has_dots) mixture_start_ = text_.substr(start, at_ - start);
      if (!mixture_start_.empty() && !factor) unexpected();
      append_scaled(formula, group(), factor ? factor->value : 1);
      check_hydrate_dot();
      ++parts;
    } while (take('*') || (!mixture_start_.empty() && (take('-') || take('+'))));
    if (!mixture_start_.empty() && parts == 1) {
      at_ = 0;
      unexpected();
    }
    if (!mixture_start_.empty() && formula.size() == parts) refuse_percentages();
    if (at_ < text_.size()) unexpected();
    check_ending();
    for (const auto& [letter, value] : unused_) {
      if (value != 0) throw Refusal("ambiguous", letter, " has a value, but no amount of the formula depends on it");
    }
    if (std::ranges::all_of(formula, [](const Term& term) { return term.amount == 0; })) {
      throw Refusal("empty", "every amount is 0");
    }
    return formula;
  }

 private:
  [[nodiscard]] char peek(size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0'; }
  [[nodiscard]] std::string_view rest() const { return std::string_view(text_).substr(at_); }

  /// The next character that is no space.
  char next() {
    while (peek() == ' ') ++at_;
    return peek();
  }

  bool take(char wanted) {
    if (next() != wanted) return false;
    ++at_;
    return true;
  }

  bool at_number() { return is_digit(next()) || (peek() == '.' && is_digit(peek(1))); }

  /// Whether a letter that stands for an unknown number is `ahead`. Y and D are also elements, so they count only
  /// `after_sign`. With a digit or more lower case behind it, the letter begins a symbol or a word.
  [[nodiscard]] bool at_variable(size_t ahead, bool after_sign) const {
    const char letter = peek(ahead);
    if (is_lower(peek(ahead + 1)) || is_digit(peek(ahead + 1))) return false;
    return letter == kDelta || is_one_of(letter, "xyzdnXZ") ||
           (after_sign && (is_lower(letter) || is_one_of(letter, "YD")));
  }

  [[nodiscard]] bool at_known_variable(size_t ahead = 0) const {
    return options_.variables.contains(peek(ahead)) && at_variable(ahead, false);
  }

  [[noreturn]] static void refuse_percentages() {
    throw Refusal(
        "weight_percent",
        "an alloy that is written so is usually in weight percent; write its atoms, as in Ti86Al10V4, or give "
        "a column per element and set data.amounts to weight");
  }

  [[noreturn]] void unexpected() {
    if (next() == '\0' && at_ == text_.size()) throw Refusal("malformed", "the formula ends too early");
    if (at_variable(0, false)) throw Refusal("unknown_amount", "'", variable_name(), "' stands for an unknown amount");
    const std::string_view found = rest().substr(0, 12);
    throw Refusal("malformed", "expected an element or an amount at '", found.substr(0, valid_utf8_prefix(found)), "'");
  }

  [[nodiscard]] std::string variable_name() const { return peek() == kDelta ? "δ" : std::string(1, peek()); }

  Formula group() {
    if (depth_ > kMaxBracketDepth)
      throw Refusal("too_long", "brackets are nested more than ", kMaxBracketDepth, " deep");
    Formula formula;
    bool shared_site = false;
    bool implied_amount = false;
    while (true) {
      if (!formula.empty() && depth_ > 0 && take(',')) shared_site = true;
      const size_t bracket = std::string_view("([{").find(next());
      if (bracket != std::string_view::npos) {
        ++at_;
        ++depth_;
        Formula inner = group();
        --depth_;
        if (!take(")]}"[bracket])) unexpected();
        const std::optional<Amount> factor = amount();
        implied_amount |= !factor;
        append_scaled(formula, std::move(inner), factor ? factor->value : 1);
      } else if (is_upper(peek()) && !at_variable(0, false)) {
        const int element = symbol();
        std::optional<Amount> count = amount();
        implied_amount |= !count;
        formula.push_back(count ? Term{element, std::move(count->digits), count->value} : Term{element, "1", 1});
      } else {
        break;
      }
    }
    if (formula.empty()) unexpected();
    if (shared_site && implied_amount)
      throw Refusal("unknown_amount", "elements share a site, but their shares are not given");
    return formula;
  }

  int symbol() {
    size_t length = is_lower(peek(1)) ? 2 : 1;
    if (atomic_number(rest().substr(0, length)) == 0 && at_variable(1, false)) length = 1;  // "Oz"
    const std::string_view name = rest().substr(0, length);
    const int element = atomic_number(name == "D" ? "H" : name);
    if (element == 0) throw Refusal("unknown_element", "'", name, "' is not an element");
    at_ += length;
    return element;
  }

  Amount number() {
    const std::string_view digits = rest().substr(0, rest().find_first_not_of("0123456789."));
    at_ += digits.size();
    const bool has_point = digits.find('.') != std::string_view::npos;
    if (has_point && digits[0] != '0' && is_solvent(rest()) && text_.find('*') == std::string::npos) {
      throw Refusal("ambiguous", "the dot in '", digits, rest(),
                    "' may be a decimal point or a hydrate's dot; write a hydrate with · or *");
    }
    const auto digits_end = [&](size_t ahead) {
      while (is_digit(peek(ahead))) ++ahead;
      return ahead;
    };
    if (is_one_of(peek(), "eE") && is_one_of(peek(1), "+-") && is_digit(peek(2))) {
      const size_t exponent = digits_end(2);
      at_ += exponent;
      return computed_amount(written_amount({digits.data(), digits.size() + exponent}).value);
    }
    // Crystallographers put the uncertainty of the last digits in brackets.
    if (has_point && peek() == '(' && is_digit(peek(1)) && peek(digits_end(1)) == ')') at_ += digits_end(1) + 1;
    Amount amount = written_amount(digits);
    check_range(amount.value);
    return amount;
  }

  /// Of a part.
  std::optional<Amount> leading_amount() {
    is_leading_ = true;
    std::optional<Amount> factor = amount();
    is_leading_ = false;
    return factor;
  }

  std::optional<Amount> amount() {
    if (at_number() || at_known_variable()) return value(false);
    if (peek() != '(' || !(is_digit(peek(1)) || peek(1) == '.' || at_known_variable(1))) return std::nullopt;
    ++at_;
    Amount inner = value(true);
    if (!take(')')) unexpected();
    return inner;
  }

  Amount product() {
    Amount result = at_number() ? number() : Amount{"1", 1};
    if (next(); at_known_variable()) {
      unused_.erase(peek());
      result = computed_amount(result.value * options_.variables.at(text_[at_++]));
    }
    if (take('/')) {
      if (!at_number()) unexpected();
      const double divisor = number().value;
      if (divisor == 0) throw Refusal("malformed", "an amount is divided by 0");
      result = computed_amount(result.value / divisor);
    }
    return result;
  }

  Amount value(bool is_bracketed) {
    Amount result = product();
    while (is_one_of(next(), "+-")) {
      const size_t term = std::min(text_.find_first_not_of("0123456789. ", at_ + 1), text_.size()) - at_;
      if (!is_bracketed && begins_part(term)) break;
      if (!at_known_variable(term)) {
        offset(result);
        continue;
      }
      const double sign = text_[at_++] == '-' ? -1 : 1;
      const double sum = std::round((result.value + sign * product().value) * 1e12) / 1e12;
      if (sum < 0) throw Refusal("malformed", "an amount comes to ", sum);
      result = computed_amount(std::abs(sum));
    }
    return result;
  }

  /// Whether the sign at hand joins two parts of a mixture, given what stands `ahead`, past any number. In
  /// "(1-x)AB1-yCy-xDE", the variable of the first part's amount does, and any other does not.
  [[nodiscard]] bool begins_part(size_t ahead) const {
    if (mixture_start_.empty() || is_leading_ || depth_ > 0) return false;
    return at_variable(ahead, false) ? mixture_start_.find(peek(ahead)) != std::string::npos
                                     : is_upper(peek(ahead)) || is_one_of(peek(ahead), "([{");
  }

  /// Passes over "-x", "+-δ", "-2x" or "+x/2".
  void offset(const Amount& nominal) {
    const size_t start = at_;
    while (is_one_of(next(), "+-")) ++at_;
    if (at_number()) number();
    next();
    if (!at_variable(0, true)) {
      at_ = start;
      unexpected();
    }
    if (options_.unknown_amounts != UnknownAmounts::nominal && offset_problem_.empty()) {
      // Reported last, since `nominal` is no remedy if the rest cannot be read either.
      offset_problem_ = concat("the amount ", nominal.digits, " is off by an unknown ", variable_name());
    }
    ++at_;
    if (take('/')) {
      if (!at_number()) unexpected();
      number();
    }
  }

  /// Older journals print a raised decimal point, so "Sr1·6La" is not taken for two parts.
  void check_hydrate_dot() const {
    if (peek() != '*' || !is_digit(text_[at_ - 1]) || !is_digit(peek(1))) return;
    const size_t start = std::min(text_.find_first_not_of("0123456789. ", at_ + 1), text_.size());
    std::string molecule = text_.substr(start);
    std::erase_if(molecule, [](char c) { return is_one_of(c, " ()"); });
    if (molecule.starts_with("H2O") || molecule.starts_with("D2O") || molecule.starts_with("NH3")) return;
    throw Refusal("ambiguous",
                  "a raised dot between digits may be a decimal point; write '.' for one, or put spaces around a dot "
                  "that joins two parts");
  }

  /// Databases that write every amount mark an unknown oxygen content by a final "OY", or by a bare "O".
  void check_ending() const {
    if (text_.ends_with("OY") && !options_.sorted_symbols) {
      throw Refusal("unknown_amount", "the final 'OY' stands for an unknown oxygen content; for yttrium, write 'O1Y1'");
    }
    if (text_.ends_with('O') && text_.find('*') == std::string::npos && writes_amount_of_one(text_)) {
      throw Refusal("unknown_amount",
                    "the final 'O' has no amount, although amounts of 1 are written; for one atom, write 'O1'");
    }
    if (!offset_problem_.empty()) {
      throw Refusal("unknown_offset", offset_problem_, "; data.unknown_amounts: nominal reads it without the offset");
    }
  }

  std::string text_;
  ParseOptions options_;
  std::map<char, double> unused_;  // The values that follow the formula, until an amount takes them.
  size_t at_ = 0;
  int depth_ = 0;              // Of brackets.
  bool is_leading_ = false;    // While a part's amount is read.
  std::string mixture_start_;  // The amount of the first part, if signs join the parts.
  std::string offset_problem_;
};

}  // namespace

ParsedFormula parse_formula(std::string_view text, const ParseOptions& options) {
  if (text.size() > kMaxFormulaBytes && !options.is_stored) {
    return {std::nullopt, "too_long",
            concat("the formula has ", text.size(), " bytes; the limit is ", kMaxFormulaBytes)};
  }
  try {
    return {FormulaParser(strip_markup(without_phase(text)), options).parse()};
  } catch (const Refusal& refusal) {
    return {std::nullopt, refusal.reason, refusal.what()};
  }
}

}  // namespace keel::chem
