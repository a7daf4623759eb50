#include "tasks/language_model/loader.hpp"

#include "core/log.hpp"
#include "data/chat/example_file.hpp"
#include "data/text/file_list.hpp"

namespace keel::tasks::lm {
namespace {

/// For templates that write the date, so that a run's data is the same on any day. It is Llama 3.1's default.
constexpr const char* kTrainingDate = "2024-07-26";

void require_one_objective(std::initializer_list<const Mixture*> mixtures, const std::string& name) {
  std::set<bool> kinds;
  for (const Mixture* mixture : mixtures) {
    for (const Mixture::Part& part : mixture->parts) kinds.insert(part.has_pairs());
  }
  require(kinds.size() == 1, name, kMixedPreferences);
}

}  // namespace

std::string names_of(const std::vector<fs::path>& paths) { return join({paths.begin(), paths.end()}, ", "); }

Loader::Loader(const LmDataConfig& config, const text::Tokenizer& tokenizer, chat::TemplateOptions chat_options)
    : config_(config), tokenizer_(tokenizer), chat_options_(std::move(chat_options)), texts_(tokenizer) {
  chat_options_.date = kTrainingDate;
}

bool Loader::is_copy(const fs::path& file, const fs::path& first, const std::vector<fs::path>& own, Use use) {
  if (use == Use::validation) validation_files_.insert(file);
  if (use == Use::validation || first == file) return false;
  if (validation_files_.contains(first)) {
    log::warning(file.string(), " is left out of training, since it is a copy of the validation file ", first.string());
    return true;
  }
  // Else the end of one copy would be held out, while the other is trained on.
  if (!config_.validation_paths.empty()) return false;
  require(std::ranges::count(own, first) > 0, file.string(), " is a copy of ", first.string(),
          " in another corpus, so one would train on what the other holds out; give each text once in data.path");
  log::warning(file.string(), " is left out, since it is a copy of ", first.string());
  return true;
}

Loader::Content Loader::open(const std::vector<fs::path>& paths, const text::CorpusOptions& options, Use use) {
  const std::vector<fs::path> files = text::select_files(paths, options.exclude);
  std::vector<text::TokenStream::File> texts;
  std::vector<fs::path> text_files;
  std::vector<std::shared_ptr<const chat::RenderedFile>> rendered;
  for (const fs::path& file : files) {
    if (text::is_shard(file) || !chat::holds_conversations(file, options)) {
      auto opened = text::TokenStream::File::open(file, tokenizer_, options);
      const bool is_compared = options.deduplicate && opened.shard->size() > 0;
      if (is_compared && is_copy(file, texts_.first_with(file, opened.shard), files, use)) continue;
      texts.push_back(std::move(opened));
      text_files.push_back(file);
      continue;
    }
    if (!template_) template_.emplace(chat_options_, tokenizer_, file.string());
    auto opened = std::make_shared<const chat::RenderedFile>(file, *template_, options);
    const fs::path& first = first_conversations_.try_emplace(opened->fingerprint(), file).first->second;
    if (!options.deduplicate || !is_copy(file, first, files, use)) rendered.push_back(std::move(opened));
  }
  if (texts.empty() && rendered.empty()) text::refuse_all_left_out(paths);
  Content content;
  if (!rendered.empty())
    content.conversations = usable_conversations(rendered, config_.sequence_length, names_of(paths));
  if (texts.empty()) return content;
  const std::string name = names_of(rendered.empty() ? paths : text_files);
  const text::TokenStream stream = text::TokenStream::of_files(texts, name);
  require(stream.size() >= 2, name, " has a single token, and so nothing to predict");
  content.text.emplace(stream, 0, stream.size());
  return content;
}

Loader::Content Loader::hold_out(Content& all, const std::string& name) const {
  const auto share_of = [&](int64_t tokens) {
    const auto share = static_cast<int64_t>(static_cast<double>(tokens) * config_.validation_share);
    return std::clamp<int64_t>(share, 2, config_.validation_tokens);
  };
  Content end;
  if (all.text) {
    const text::TokenStream stream = all.text->stream();
    const int64_t split = stream.size() - share_of(stream.size());
    all.text.emplace(stream, 0, split);
    end.text.emplace(stream, split, stream.size());
  }
  if (std::vector<Conversation>& list = all.conversations; !list.empty()) {
    const auto is_of_one_row = [](const Conversation& a, const Conversation& b) {
      return a.file == b.file && a.entry->row == b.entry->row;
    };
    const auto first_end = std::ranges::find_if_not(list, std::bind_front(is_of_one_row, list.front()));
    require(first_end != list.end(), name,
            " has one conversation to learn from, and one is held out. Add more, or set data.validation_path");
    int64_t tokens = 0;
    for (const Conversation& conversation : list) tokens += conversation.size();
    auto split = list.end() - 1;
    int64_t room = share_of(tokens) - split->size();
    while (split > first_end && (split - 1)->size() <= room) room -= (--split)->size();
    while (is_of_one_row(*(split - 1), *split)) --split;
    end.conversations.assign(split, list.end());
    list.erase(split, list.end());
  }
  return end;
}

std::vector<Mixture::Part> Loader::parts_of(Content content) const {
  std::vector<Mixture::Part> parts;
  if (content.text) parts.push_back({"text", *content.text});
  if (!content.conversations.empty())
    parts.push_back({"conversations", PackedConversations(std::move(content.conversations), config_)});
  return parts;
}

std::string Loader::describe(const std::vector<Mixture::Part>& parts) const {
  Strings sizes;
  for (const Mixture::Part& part : parts) {
    if (const auto* packed = std::get_if<PackedConversations>(&part.rows)) {
      sizes.push_back(concat(with_commas(packed->size()), packed->has_pairs() ? " preference pair" : " conversation",
                             packed->size() == 1 ? " (" : "s (", with_commas(packed->rows()),
                             packed->rows() == 1 ? " row, " : " rows, ",
                             100 * packed->positions() / (packed->rows() * config_.sequence_length), "% full)"));
    } else {
      sizes.push_back(with_commas(std::get<Corpus>(part.rows).size()) + " tokens");
    }
  }
  return join(sizes, " and ");
}

Loader::Content Loader::open_validation(const std::vector<fs::path>& paths) {
  return paths.empty() ? Content() : open(paths, config_.reading, Use::validation);
}

Loader::Split Loader::load_split(const std::vector<fs::path>& paths, const std::vector<fs::path>& validation_paths,
                                 Content held_out) {
  const bool is_synthetic = config_.paths.empty();
  const std::string name = names_of(paths);
  text::CorpusOptions reading = is_synthetic ? text::CorpusOptions{} : config_.reading;
  reading.exclude = config_.validation_paths;
  Content train = open(paths, reading, Use::training);
  if (validation_paths.empty()) held_out = hold_out(train, name);
  if (train.text) {
    require(train.text->size() > config_.sequence_length, name, " has ", train.text->size(),
            train.conversations.empty() ? " tokens" : " tokens of text, beside its conversations,",
            " for training, but one sequence takes ", config_.sequence_length + 1,
            ". Add text, or lower data.sequence_length");
  }
  const bool is_text = train.conversations.empty() && held_out.conversations.empty();
  Split split{parts_of(std::move(train)), parts_of(std::move(held_out))};
  log::info(is_synthetic ? "synthetic stories" : name, ": ", describe(split.train), " for training; ",
            is_text ? with_commas(std::get<Corpus>(split.held_out[0].rows).size()) : describe(split.held_out),
            " for validation, from ", validation_paths.empty() ? "the end" : names_of(validation_paths));
  return split;
}

// One corpus might train on what the other holds out.
void Loader::require_distinct_corpora() const {
  std::map<fs::path, size_t> owners;
  for (size_t i = 0; i < config_.paths.size(); ++i) {
    for (const fs::path& file : text::list_files({config_.paths[i]})) {
      const size_t owner = owners.try_emplace(fs::weakly_canonical(file), i).first->second;
      require(owner == i, file.string(), " is in both of the corpora ", config_.names[owner], " and ", config_.names[i],
              "; give each file once in data.path");
    }
  }
}

void Loader::load(Mixture& train, Mixture& held_out) {
  require(!config_.paths.empty() || config_.synthetic_documents > 0,
          "data.path is missing: name text files, JSON Lines or token shards, or set data.synthetic_documents");
  if (config_.weights.empty()) {
    Split split =
        load_split(config_.paths.empty() ? std::vector{synthetic_stories(config_.synthetic_documents)} : config_.paths,
                   config_.validation_paths, open_validation(config_.validation_paths));
    train.parts = std::move(split.train);
    held_out.parts = std::move(split.held_out);
  } else {
    load_corpora(train, held_out);
  }
  require_one_objective({&train, &held_out}, names_of(config_.paths) + ", with its validation data,");
}

void Loader::load_corpora(Mixture& train, Mixture& held_out) {
  require_distinct_corpora();
  std::vector<Content> validation(config_.paths.size());
  for (size_t i = 0; i < config_.validation_paths.size(); ++i)
    validation[i] = open_validation({config_.validation_paths[i]});
  for (size_t i = 0; i < config_.paths.size(); ++i) {
    const auto own = [&](const std::vector<fs::path>& paths) { return paths.empty() ? paths : std::vector{paths[i]}; };
    Split split = load_split(own(config_.paths), own(config_.validation_paths), std::move(validation[i]));
    require(split.train.size() == 1 && split.held_out.size() == 1, "the corpus ", config_.names[i],
            " has both text and conversations; give each kind a path and a weight of its own");
    train.parts.push_back({config_.names[i], std::move(split.train[0].rows), config_.weights[i]});
    held_out.parts.push_back({config_.names[i], std::move(split.held_out[0].rows), config_.weights[i]});
  }
}

Mixture Loader::load_whole(const fs::path& path) {
  Mixture whole{parts_of(open_validation({path}))};
  require_one_objective({&whole}, path);
  return whole;
}

}  // namespace keel::tasks::lm
