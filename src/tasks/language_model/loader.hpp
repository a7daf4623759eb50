#pragma once

#include <set>

#include "data/text/distinct_texts.hpp"
#include "tasks/language_model/mixture.hpp"

namespace keel::tasks::lm {

std::string names_of(const std::vector<fs::path>& paths);

/// Opens a run's files as corpora of text or of conversations, and logs what they hold.
class Loader {
 public:
  Loader(const LmDataConfig& config, const text::Tokenizer& tokenizer, chat::TemplateOptions chat_options);

  /// The configured data. `train` and `held_out` must be empty.
  void load(Mixture& train, Mixture& held_out);
  /// All of a file or folder, for evaluation.
  Mixture load_whole(const fs::path& path);
  /// The conversations of one, in order.
  std::vector<Conversation> conversations(const fs::path& path) { return open_validation({path}).conversations; }

 private:
  struct Content {
    std::optional<Corpus> text;
    std::vector<Conversation> conversations;
  };
  struct Split {
    std::vector<Mixture::Part> train;
    std::vector<Mixture::Part> held_out;
  };

  enum class Use { training, validation };

  /// Validation files must be opened first, so that copies of them are left out of training.
  Content open(const std::vector<fs::path>& paths, const text::CorpusOptions& options, Use use);
  /// Whether `file` is to be left out, given the `first` that has its content. `own` are its corpus's files.
  bool is_copy(const fs::path& file, const fs::path& first, const std::vector<fs::path>& own, Use use);
  /// Takes the end off `all`, and returns it.
  [[nodiscard]] Content hold_out(Content& all, const std::string& name) const;
  [[nodiscard]] std::vector<Mixture::Part> parts_of(Content content) const;
  [[nodiscard]] std::string describe(const std::vector<Mixture::Part>& parts) const;
  Split load_split(const std::vector<fs::path>& paths, const std::vector<fs::path>& validation_paths, Content held_out);
  /// Nothing if there are no paths.
  Content open_validation(const std::vector<fs::path>& paths);
  void load_corpora(Mixture& train, Mixture& held_out);
  void require_distinct_corpora() const;

  const LmDataConfig& config_;
  const text::Tokenizer& tokenizer_;
  chat::TemplateOptions chat_options_;
  std::optional<chat::ChatTemplate> template_;  ///< Once there are conversations.
  text::DistinctTexts texts_;
  std::map<std::string, fs::path> first_conversations_;  ///< The first file with each fingerprint.
  std::set<fs::path> validation_files_;
};

}  // namespace keel::tasks::lm
