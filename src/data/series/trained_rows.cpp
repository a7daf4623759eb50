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
  const auto values = table.values_of(series).subspan(end - kStretchRows, kStretchRows);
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

/// 0 if the timeline begins later.
int64_t row_after(const Timeline& timeline, int64_t rows, Micros instant) {
  const int64_t count = std::ranges::upper_bound(timeline.times, instant, {}, &Time::instant) - timeline.times.begin();
  return count == 0 ? 0 : std::min(timeline.first + count, rows);
}

/// Looks for the trained series of one timeline in a series whose `marks` are given by the end of their stretch.
class Search {
 public:
  explicit Search(const TrainedRows& trained) : trained_(trained) {
    for (size_t series = 0; series < trained.marks.size(); ++series) {
      for (size_t stretch = 0; stretch < trained.marks[series].size(); ++stretch) {
        if (const uint32_t mark = trained.marks[series][stretch]) places_[mark].emplace_back(stretch, series);
      }
    }
    for (auto& entry : places_) std::ranges::sort(entry.second);
  }

  /// The row after the last that was trained on, or 0.
  [[nodiscard]] int64_t end_in(const std::vector<uint32_t>& marks, const Timeline& timeline) const {
    return is_trained_at_its_times(marks, timeline) ? row_after(timeline, std::ssize(marks) - 1, trained_.until)
                                                    : end_at_other_times(marks);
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
      if (end < 0 || end >= std::ssize(marks) || marks[end] == 0 || trained_.marks[series][stretch] == 0) continue;
      ++compared;
      same += marks[end] == trained_.marks[series][stretch] ? 1 : 0;
    }
    return 2 * same >= compared ? same : 0;
  }

  [[nodiscard]] bool is_trained_at_its_times(const std::vector<uint32_t>& marks, const Timeline& timeline) const {
    std::vector<int64_t> ends_in_time;  // Of each stretch; 0 if the timeline lacks that time.
    for (const Micros instant : trained_.ends) {
      const int64_t end = row_after(timeline, std::ssize(marks) - 1, instant);
      ends_in_time.push_back(end > 0 && timeline.at(end - 1).instant == instant ? end : 0);
    }
    std::set<size_t> tried;
    for (size_t stretch = 0; stretch < ends_in_time.size(); ++stretch) {
      const auto found = places_.find(marks[ends_in_time[stretch]]);
      if (found == places_.end()) continue;
      for (const Place& place : std::ranges::equal_range(found->second, stretch, {}, &Place::first)) {
        if (tried.insert(place.second).second &&
            agreement(marks, place.second, [&](size_t other) { return ends_in_time[other]; }) > 0)
          return true;
      }
    }
    return false;
  }

  /// Only a shape that training had once says where a series lies.
  [[nodiscard]] int64_t end_at_other_times(const std::vector<uint32_t>& marks) const {
    const auto rows_back = [&](size_t stretch) { return static_cast<int64_t>(stretch) * trained_.stride; };
    std::map<std::pair<int64_t, size_t>, int64_t> votes;  // For the end of training, and the trained series.
    for (int64_t end = kStretchRows; end < std::ssize(marks); ++end) {
      const auto found = places_.find(marks[end]);
      if (found == places_.end() || found->second.size() > 1) continue;
      const auto [stretch, series] = found->second[0];
      ++votes[{end + rows_back(stretch), series}];
    }
    for (const auto& [choice, count] : votes) {
      const int64_t end = choice.first;
      if (count >= kFewestMovedMarks &&
          agreement(marks, choice.second, [&](size_t stretch) { return end - rows_back(stretch); }) > 0)
        return std::min(end, std::ssize(marks) - 1);
    }
    return 0;
  }

  const TrainedRows& trained_;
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

TrainedRows TrainedRows::of(const Table& table, int64_t timeline, int64_t end) {
  const Timeline& times = table.timelines[timeline];
  TrainedRows trained{.until = times.at(end - 1).instant};
  trained.stride = std::max(kStretchRows, end * std::ssize(table.series) / kMostMarks);
  for (int64_t row = end; row >= times.first + kStretchRows; row -= trained.stride)
    trained.ends.push_back(times.at(row - 1).instant);
  for (int64_t series = 0; series < std::ssize(table.series); ++series) {
    if (table.series[series].timeline != timeline || table.series[series].role != Role::target) continue;
    trained.names.push_back(table.series[series].name);
    std::vector<uint32_t>& marks = trained.marks.emplace_back();
    for (int64_t i = 0; i < std::ssize(trained.ends); ++i)
      marks.push_back(mark_of(table, series, end - i * trained.stride));
  }
  return trained;
}

std::vector<int64_t> ends_of_training(const std::vector<TrainedRows>& trained, const Table& table) {
  const std::vector<Search> searches(trained.begin(), trained.end());
  std::unordered_map<uint32_t, std::set<size_t>> owners;
  std::multimap<std::string_view, Micros> unmarked;
  for (size_t i = 0; i < trained.size(); ++i) {
    for (size_t series = 0; series < trained[i].names.size(); ++series) {
      const std::vector<uint32_t>& marks = trained[i].marks[series];
      if (std::ranges::count(marks, 0) == std::ssize(marks))
        unmarked.emplace(trained[i].names[series], trained[i].until);
      for (const uint32_t mark : marks) owners[mark].insert(i);
    }
  }
  owners.erase(0);

  std::vector<int64_t> ends(table.timelines.size());
  for (int64_t series = 0; series < std::ssize(table.series) && !trained.empty(); ++series) {
    if (table.series[series].role != Role::target) continue;
    const Timeline& timeline = table.timeline_of(series);
    std::vector<uint32_t> marks(table.rows + 1);
    for (int64_t row = timeline.first + kStretchRows; row <= table.rows; ++row)
      marks[row] = mark_of(table, series, row);
    std::set<size_t> likely;
    for (const uint32_t mark : std::set(marks.begin(), marks.end())) {
      if (const auto found = owners.find(mark); found != owners.end())
        likely.insert(found->second.begin(), found->second.end());
    }
    int64_t& end = ends[table.series[series].timeline];
    for (const size_t i : likely) end = std::max(end, searches[i].end_in(marks, timeline));
    for (auto [named, last] = unmarked.equal_range(table.series[series].name); named != last; ++named)
      end = std::max(end, row_after(timeline, table.rows, named->second));
  }
  return ends;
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
