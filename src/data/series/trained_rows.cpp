#include "data/series/trained_rows.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <unordered_map>

#include "core/json.hpp"

namespace keel::series {
namespace {

constexpr Format kTrainedRowsFormat{"keel-trained-rows", 2};
constexpr int64_t kStretchRows = 16;
constexpr int64_t kMostMarks = 1 << 20;
/// Few, so that rounded values mostly keep their levels. With these two numbers, no simple fraction lies on an edge.
constexpr double kLevels = 31.4159;
constexpr double kLevelOffset = 0.2718;
/// At other times than they were trained at, fewer stretches could agree by chance.
constexpr int64_t kFewestMovedMarks = 3;

/// Of the stretch that ends before the row `end`. Like the model, it is blind to the unit and to a shift.
uint32_t mark_of(const Table& table, int64_t series, int64_t end) {
  const auto values = std::span(table.values).subspan(series * table.rows() + end - kStretchRows, kStretchRows);
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  for (const double value : values) {
    low = std::fmin(low, value);
    high = std::fmax(high, value);
  }
  if (low >= high) return 0;
  uint32_t hash = 2166136261;  // FNV-1a
  for (const double value : values) {
    const double level = std::isnan(value) ? 255 : (value - low) / (high - low) * kLevels + kLevelOffset;
    hash = (hash ^ static_cast<uint32_t>(level)) * 16777619;
  }
  return std::max(hash, 1U);
}

int64_t row_after(const Table& table, Micros instant) {
  return std::ranges::upper_bound(table.times, instant, {}, &Time::instant) - table.times.begin();
}

/// Looks for the trained series in those of one table.
class Search {
 public:
  Search(const TrainedRows& trained, const Table& table) : trained_(trained), table_(table) {
    for (const Micros instant : trained.ends) {
      const int64_t end = row_after(table, instant);
      ends_in_time_.push_back(end > 0 && table.times[end - 1].instant == instant ? end : 0);
    }
    for (size_t series = 0; series < trained.marks.size(); ++series) {
      for (size_t stretch = 0; stretch < trained.marks[series].size(); ++stretch) {
        if (const uint32_t mark = trained.marks[series][stretch]) places_[mark].emplace_back(stretch, series);
      }
    }
    for (auto& entry : places_) std::ranges::sort(entry.second);
  }

  /// The row after the last that was trained on, or 0.
  [[nodiscard]] int64_t end_in(int64_t series) const {
    std::vector<uint32_t> marks(table_.rows() + 1);  // By the stretch's end.
    for (int64_t end = kStretchRows; end <= table_.rows(); ++end) marks[end] = mark_of(table_, series, end);
    return is_trained_at_its_times(marks) ? row_after(table_, trained_.until) : end_at_other_times(marks);
  }

 private:
  using Place = std::pair<size_t, size_t>;  // A stretch and a series.

  /// How many stretches of the trained `series` are where `end_of` puts them; 0 if most of those in the table differ.
  template <typename EndOf>
  [[nodiscard]] int64_t agreement(const std::vector<uint32_t>& marks, size_t series, const EndOf& end_of) const {
    int64_t compared = 0;
    int64_t same = 0;
    for (size_t stretch = 0; stretch < trained_.marks[series].size(); ++stretch) {
      const int64_t end = end_of(stretch);
      if (end < 0 || end > table_.rows() || marks[end] == 0 || trained_.marks[series][stretch] == 0) continue;
      ++compared;
      same += marks[end] == trained_.marks[series][stretch] ? 1 : 0;
    }
    return 2 * same >= compared ? same : 0;
  }

  [[nodiscard]] bool is_trained_at_its_times(const std::vector<uint32_t>& marks) const {
    std::set<size_t> tried;
    for (size_t stretch = 0; stretch < ends_in_time_.size(); ++stretch) {
      const auto found = places_.find(marks[ends_in_time_[stretch]]);
      if (found == places_.end()) continue;
      for (const Place& place : std::ranges::equal_range(found->second, stretch, {}, &Place::first)) {
        if (tried.insert(place.second).second &&
            agreement(marks, place.second, [&](size_t other) { return ends_in_time_[other]; }) > 0)
          return true;
      }
    }
    return false;
  }

  /// Only a shape that training had once says where a series lies.
  [[nodiscard]] int64_t end_at_other_times(const std::vector<uint32_t>& marks) const {
    const auto rows_back = [&](size_t stretch) { return static_cast<int64_t>(stretch) * trained_.stride; };
    std::map<std::pair<int64_t, size_t>, int64_t> votes;  // For the end of training, and the trained series.
    for (int64_t end = kStretchRows; end <= table_.rows(); ++end) {
      const auto found = places_.find(marks[end]);
      if (found == places_.end() || found->second.size() > 1) continue;
      const auto [stretch, series] = found->second[0];
      ++votes[{end + rows_back(stretch), series}];
    }
    for (const auto& [choice, count] : votes) {
      const int64_t end = choice.first;
      if (count >= kFewestMovedMarks &&
          agreement(marks, choice.second, [&](size_t stretch) { return end - rows_back(stretch); }) > 0)
        return std::min(end, table_.rows());
    }
    return 0;
  }

  const TrainedRows& trained_;
  const Table& table_;
  std::vector<int64_t> ends_in_time_;  // Of each stretch, in the table; 0 if that lacks the time.
  std::unordered_map<uint32_t, std::vector<Place>> places_;
};

TrainedRows restored_rows(const Json& json, const std::string& source) {
  TrainedRows rows{json.at("series"), json.at("microseconds")};
  rows.marks.resize(rows.names.size());
  if (!json.contains("marks")) return rows;
  rows.stride = json.at("stride");
  json.at("ends").get_to(rows.ends);
  json.at("marks").get_to(rows.marks);
  require(rows.stride >= 0 && rows.stride <= table::kMaxRows && rows.marks.size() == rows.names.size() &&
              std::ranges::all_of(rows.marks, [&](const auto& marks) { return marks.size() == rows.ends.size(); }),
          source, " is damaged: its lists do not fit each other");
  return rows;
}

}  // namespace

TrainedRows TrainedRows::of(const Table& table, int64_t rows) {
  TrainedRows trained{table.names, table.times.at(rows - 1).instant};
  trained.stride = std::max(kStretchRows, rows * std::ssize(table.names) / kMostMarks);
  trained.marks.resize(table.names.size());
  for (int64_t end = rows; end >= kStretchRows; end -= trained.stride) {
    trained.ends.push_back(table.times[end - 1].instant);
    for (int64_t series = 0; series < std::ssize(table.names); ++series)
      trained.marks[series].push_back(mark_of(table, series, end));
  }
  return trained;
}

int64_t TrainedRows::end_in(const Table& table, const std::vector<int64_t>& series) const {
  std::set<std::string_view> unmarked;
  for (size_t i = 0; i < names.size(); ++i) {
    if (std::ranges::all_of(marks[i], [](uint32_t mark) { return mark == 0; })) unmarked.insert(names[i]);
  }
  const Search search(*this, table);
  int64_t end = 0;
  for (const int64_t i : series)
    end = std::max({end, search.end_in(i), unmarked.contains(table.names[i]) ? row_after(table, until) : 0});
  return end;
}

void write_trained_rows(const fs::path& file, const std::vector<TrainedRows>& tables) {
  Json json = kTrainedRowsFormat.header();
  for (const auto& [names, until, stride, ends, marks] : tables) {
    json["tables"].push_back(
        {{"series", names}, {"microseconds", until}, {"stride", stride}, {"ends", ends}, {"marks", marks}});
  }
  write_file(file, json_text(json, -1) + "\n");
}

std::vector<TrainedRows> read_trained_rows(const fs::path& file) {
  const Json json = kTrainedRowsFormat.parse(read_file(file), file.string());
  std::vector<TrainedRows> tables;
  reading_fields(file.string(), [&] {
    for (const Json& one : json.at("tables")) tables.push_back(restored_rows(one, file.string()));
  });
  require(!tables.empty(), file.string(), " is damaged: it has no tables");
  return tables;
}

}  // namespace keel::series
