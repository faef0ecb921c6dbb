// Writes to the catalog, gathered into one transaction at a time.
#pragma once

#include <charconv>
#include <functional>
#include <vector>

#include "coordinator/core/outbox.hpp"
#include "protocol/errors.hpp"
#include "protocol/text.hpp"

namespace warmgrid::coordinator {

class Journal {
 public:
  // Gets an empty string once the changes are durable, or the reason why they are not.
  using Then = std::function<void(const std::string& error)>;

  void write(RecordChanges changes, Then then = {}) {
    while (!changes.empty()) {
      auto change = changes.extract(changes.begin());
      waiting_[change.key()] = std::move(change.mapped());
    }
    if (then) after_waiting_.push_back(std::move(then));
  }

  void on_persisted(const std::string& error) {
    writing_ = false;
    for (const Then& then : std::exchange(after_writing_, {})) then(error);
  }

  void flush(Outbox& out) {
    if (writing_ || waiting_.empty()) return;
    writing_ = true;
    after_writing_ = std::exchange(after_waiting_, {});
    out.add(action::Persist{std::exchange(waiting_, {})});
  }

 private:
  RecordChanges waiting_;  // at most one change a key, however long the disk stalls
  std::vector<Then> after_waiting_;
  std::vector<Then> after_writing_;
  bool writing_ = false;
};

inline std::uint64_t catalog_number(std::string_view text) {
  std::uint64_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{})
    fail("the catalog has \"{:.40}\" in place of a number", printable(text));
  return number;
}

// Calls `visit(rest of the key, value)` for each record whose key starts with `prefix`.
template <class Visit>
void for_each_record(const Records& records, const std::string& prefix, Visit visit) {
  for (auto it = records.lower_bound(prefix); it != records.end() && it->first.starts_with(prefix); ++it) {
    visit(it->first.substr(prefix.size()), it->second);
  }
}

}  // namespace warmgrid::coordinator
