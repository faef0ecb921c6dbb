#include "sim/input/traces.hpp"

#include <charconv>
#include <unordered_map>

#include "sim/input/lines.hpp"
#include "sim/world/random.hpp"

namespace warmgrid::sim {
namespace {

using Fields = std::vector<std::string>;

constexpr std::size_t most_hosts = 1'000'000;
constexpr std::size_t most_records = 20'000'000;
constexpr int most_title_lines = 20;
constexpr double endless = std::numeric_limits<double>::infinity();

std::optional<double> number_in(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() && std::abs(value) < 1e15 ? std::optional(value)
                                                                             : std::nullopt;
}

// True for a join, false for a leave.
std::optional<bool> event_in(const std::string& field) {
  const std::string word = lower_case(field);
  if (word == "add" || word == "join" || word == "up") return true;
  if (word == "remove" || word == "leave" || word == "down") return false;
  return std::nullopt;
}

bool is_comment(std::string_view line) { return line[line.find_first_not_of(" \t")] == '#'; }

// Gathers intervals in seconds, which may overlap and come in any order.
class Recorder {
 public:
  explicit Recorder(const Lines& lines) : lines_(lines) {}

  std::size_t host(const std::string& name) {
    const std::size_t index = indices_.try_emplace(name, hosts_.size()).first->second;
    if (index == hosts_.size()) hosts_.emplace_back();
    if (hosts_.size() > most_hosts || ++records_ > most_records) {
      lines_.refuse("a trace may have {} hosts and {} records; cut this one down", most_hosts, most_records);
    }
    return index;
  }
  double time(std::string_view text, double unit = 1) {
    const auto value = number_in(text);
    if (!value)
      lines_.refuse("\"{}\" is not a time; write a plain number such as 1500 or 1.5",
                    printable(text.substr(0, 40)));
    first_ = std::min(first_, *value * unit);
    last_ = std::max(last_, *value * unit);
    return *value * unit;
  }
  void up(std::size_t host, double begin, double end) {
    if (end < begin) lines_.refuse("an interval ends at {}, before it begins at {}", end, begin);
    hosts_[host].emplace_back(begin, end);
  }

  Recording finish() {
    if (!(last_ > first_)) fail_input("{} covers no time at all", lines_.name());
    if (last_ - first_ > 3e9)
      fail_input("{} covers nearly a century or more; check the unit of its times", lines_.name());
    Recording recording{.length = seconds(last_ - first_)};
    for (auto& intervals : hosts_) {
      std::ranges::sort(intervals);
      auto& merged = recording.trace.hosts.emplace_back();
      for (const auto& [from, to] : intervals) {
        // A PC that is up when the recording ends stays up.
        const Trace::Interval next{seconds(std::max(from - first_, 0.0)),
                                   seconds(to < last_ ? to - first_ : endless)};
        if (to <= from || next.end <= next.begin) continue;
        if (!merged.empty() && next.begin <= merged.back().end)
          merged.back().end = std::max(merged.back().end, next.end);
        else
          merged.push_back(next);
      }
    }
    return recording;
  }

 private:
  const Lines& lines_;
  std::unordered_map<std::string, std::size_t> indices_;
  std::vector<std::vector<std::pair<double, double>>> hosts_;
  std::size_t records_ = 0;
  double first_ = endless;
  double last_ = -endless;
};

char separator_of(std::string_view line) {
  for (const char separator : {';', '|', ','}) {
    if (split_fields(line, separator).size() >= 3) return separator;
  }
  return ' ';
}

Recording read_event_table(Lines& lines, std::string_view header_line) {
  const char separator = separator_of(header_line);
  const std::string header_text(header_line);
  const Fields header =
      split_fields(lower_case(header_text.substr(header_text.find_first_not_of("# \t"))), separator);
  const auto column = [&](const char* name) {
    const auto found = std::ranges::find(header, name);
    if (found == header.end()) lines.refuse("the header has no column {}", name);
    return static_cast<std::size_t>(found - header.begin());
  };
  const std::size_t node = column("node_id");
  const std::size_t type = column("event_type");
  const std::size_t start = column("event_start_time");
  const std::size_t stop =
      column(std::ranges::count(header, "event_end_time") > 0 ? "event_end_time" : "event_stop_time");
  const auto platform = static_cast<std::size_t>(std::ranges::find(header, "platform_id") - header.begin());

  Recorder recorder(lines);
  while (const auto line = lines.next()) {
    if (is_comment(*line) || *line == header_text) continue;
    const Fields row = split_fields(*line, separator);
    if (row.size() <= std::max({node, type, start, stop}) || row.size() > header.size()) {
      lines.refuse("the line has {} where the header has {}; a name with a space in it needs quotes",
                   count_of(row.size(), "field"), header.size());
    }
    // A node is up while any of its components is.
    const std::size_t host = recorder.host((platform < row.size() ? row[platform] : "") + '/' + row[node]);
    const double begin = recorder.time(row[start]);
    const double end = recorder.time(row[stop]);
    if (number_in(row[type]) == 1)
      recorder.up(host, begin, end);
    else if (number_in(row[type]) != 0)
      lines.refuse("event_type is 1 for up or 0 for down, not \"{}\"", printable(row[type]));
  }
  return recorder.finish();
}

bool is_session_line(const Fields& row) {
  return row.size() >= 2 && row.size() % 2 == 0 && std::all_of(row.begin() + 1, row.end(), number_in);
}

Recording read_sessions(Lines& lines, std::string_view first) {
  Recorder recorder(lines);
  for (std::optional line = first; line; line = lines.next()) {
    if (is_comment(*line)) continue;
    const Fields row = split_fields(*line, ' ');
    if (row.size() < 2 || number_in(row[1]) != static_cast<double>(row.size() - 2) / 2 ||
        row.size() % 2 != 0) {
      lines.refuse(
          "a line has a host, its number of sessions, and a start and an end for each; this one has {} after "
          "that number",
          count_of(std::max<std::size_t>(row.size(), 2) - 2, "time"));
    }
    recorder.host(row[0]);
    for (std::size_t at = 2; at < row.size(); at += 2) {
      const double begin = recorder.time(row[at]);
      recorder.up(recorder.host(row[0]), begin, recorder.time(row[at + 1]));
    }
  }
  return recorder.finish();
}

struct Columns {
  std::size_t time;
  std::size_t event;
  std::size_t host;
};

// The first three fields that are not empty count. The event is known by its word. Of the other two, the time
// is the first, unless only the second is a number.
std::optional<Columns> columns_of(const Fields& row) {
  std::vector<std::size_t> used;
  for (std::size_t i = 0; i < row.size() && used.size() < 3; ++i) {
    if (!row[i].empty()) used.push_back(i);
  }
  const auto event = std::ranges::find_if(used, [&](std::size_t i) { return event_in(row[i]).has_value(); });
  if (used.size() < 3 || event == used.end()) return std::nullopt;
  const std::size_t event_column = *event;
  used.erase(event);
  if (!number_in(row[used[0]]) && number_in(row[used[1]])) std::swap(used[0], used[1]);
  return Columns{used[0], event_column, used[1]};
}

// In seconds. Milliseconds, unless the time's heading ends in another unit, as "time_s" or "Time (hours)" do.
double unit_of(const std::string& heading) {
  std::string word = lower_case(heading);
  word.erase(word.find_last_not_of(")] ") + 1);
  word.erase(0, word.find_last_of("_([ -") + 1);
  if (word.size() > 2 && word.ends_with('s')) word.pop_back();
  if (word == "s" || word == "sec" || word == "second") return 1;
  if (word == "min" || word == "minute") return 60;
  if (word == "h" || word == "hour") return 3600;
  if (word == "us" || word == "microsecond") return 1e-6;
  return word == "day" ? 86400 : 1e-3;
}

Recording read_joins_and_leaves(Lines& lines, std::string_view first, const std::string& line_above) {
  const char separator = columns_of(split_fields(first, '\t')) ? '\t' : separator_of(first);
  const Columns columns = columns_of(split_fields(first, separator)).value();
  const Fields header = split_fields(line_above, separator);
  const double unit = header.size() > std::max({columns.time, columns.event, columns.host})
                          ? unit_of(header[columns.time])
                          : 1e-3;

  Recorder recorder(lines);
  std::vector<std::tuple<std::size_t, double, bool>> events;
  for (std::optional line = first; line; line = lines.next()) {
    if (is_comment(*line) || *line == line_above) continue;
    Fields row = split_fields(*line, separator);
    if (row.size() <= std::max({columns.time, columns.event, columns.host}) || row[columns.host].empty())
      lines.refuse("a line has a time, \"add\" or \"remove\", and a name; this one has {}",
                   count_of(row.size(), "field"));
    const auto joins = event_in(row[columns.event]);
    if (!joins) lines.refuse("\"{}\" is neither add nor remove", printable(row[columns.event].substr(0, 40)));
    std::string& time = row[columns.time];
    if (separator == ';') {
      // Such files come from places where a comma is the decimal mark and a point groups thousands.
      const std::size_t mark = time.find_last_of(".,");
      if (mark != std::string::npos && mark + 4 == time.size() && !time.starts_with('0')) {
        lines.refuse(
            "\"{}\" could have decimals or thousands; write it with no thousands mark, and other than three "
            "decimals",
            printable(time));
      }
      std::ranges::replace(time, ',', '.');
    }
    events.emplace_back(recorder.host(row[columns.host]), recorder.time(time, unit), *joins);
  }
  std::ranges::stable_sort(
      events, {}, [](const auto& event) { return std::pair(std::get<0>(event), std::get<1>(event)); });
  for (std::size_t i = 0; i < events.size();) {
    const std::size_t host = std::get<0>(events[i]);
    // A host whose first event is a leave has been up from the start.
    double up_since = std::get<2>(events[i]) ? endless : -endless;
    for (; i < events.size() && std::get<0>(events[i]) == host; ++i) {
      const double time = std::get<1>(events[i]);
      if (std::get<2>(events[i]))
        up_since = std::min(up_since, time);
      else if (up_since != endless)
        recorder.up(host, std::exchange(up_since, endless), time);
    }
    if (up_since != endless) recorder.up(host, up_since, endless);
  }
  return recorder.finish();
}

}  // namespace

Recording read_trace(const std::filesystem::path& file) {
  Lines lines(file);
  std::string above;
  for (int skipped = 0; const auto line = lines.next();) {
    if (lower_case(std::string(*line)).find("event_start_time") != std::string::npos)
      return read_event_table(lines, *line);
    if (is_comment(*line)) continue;
    const Fields row = split_fields(*line, separator_of(*line));
    if (columns_of(row) || columns_of(split_fields(*line, '\t')))
      return read_joins_and_leaves(lines, *line, above);
    if (is_session_line(split_fields(*line, ' '))) return read_sessions(lines, *line);
    // A title may be passed over, but not what looks like a record with a mistake in it.
    const bool has_figures = std::ranges::count_if(row, [](const std::string& field) {
                               return number_in(field).has_value();
                             }) >= 2;
    const bool has_event =
        std::ranges::any_of(row, [](const std::string& field) { return event_in(field).has_value(); });
    if (has_figures || has_event || (row.size() >= 2 && number_in(row[0])) || ++skipped > most_title_lines)
      break;
    above = *line;
  }
  lines.refuse(
      "this is not a trace; give a Failure Trace Archive event table with its header, an .avt file, or CSV "
      "lines like \"1500,add,node1\"");
}

}  // namespace warmgrid::sim
