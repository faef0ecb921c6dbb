// What all the batch commands work with: the user's session, and their helper.
#pragma once

#include "client/batch/attendance.hpp"
#include "console/cli/terminal.hpp"

namespace warmgrid::cli {

using batch::Rows;
using batch::Words;

class Desk {
 public:
  // `command` starts each message. With a `session`, none is opened.
  explicit Desk(std::string command, std::shared_ptr<client::Session> session = {})
      : command_(std::move(command)), session_(std::move(session)) {}

  [[nodiscard]] bool is_open() const { return session_ != nullptr; }
  client::Session& session();
  void warn(const std::string& text) const;
  void warn_of(const batch::Reading& job) const;

  // Our own bear our account's name, and have not ended until their files are back. `names` are ids in any
  // dialect.
  Rows rows(pb::JobFilter filter, const Words& names = {});
  // For other users' jobs it uses the admin key, if this home has it.
  void change(pb::JobChange::Kind kind, const Rows& units, const pb::JobChange& details = {});

  [[nodiscard]] batch::Submission submission() const;
  std::uint64_t submit(const batch::Reading& job, const batch::Submission& how);
  // Until its files are back. Returns the highest exit status.
  int await(std::uint64_t job);
  int attend(const batch::Reading& job);

 private:
  std::string command_;
  std::shared_ptr<client::Session> session_;
};

// The flags of one command, by their long names.
class Options {
 public:
  Options(Words& words, std::string_view table) : flags_(jobs::take_flags(words, table, true)) {}
  [[nodiscard]] bool has(const std::string& name) const {
    return std::ranges::count(flags_, name, &jobs::Flag::name) > 0;
  }
  // The last one given.
  [[nodiscard]] std::string value(const std::string& name, const std::string& otherwise = {}) const;
  // All that were given, divided at commas.
  [[nodiscard]] Words list(const std::string& name) const;

 private:
  batch::Flags flags_;
};

// An empty list allows everything.
bool is_among(const std::string& value, const Words& list);
// A job's user on the grid may have another name than their account here.
bool is_of_user(const pb::JobRow& row, const Words& users);
bool is_open(const pb::JobRow& row);
std::int64_t seconds_run(const pb::JobRow& row);
// In local time, by strftime.
std::string format_date(std::int64_t unix_time, const char* format);
// "26:03:09".
std::string format_clock(std::uint64_t seconds);

}  // namespace warmgrid::cli
