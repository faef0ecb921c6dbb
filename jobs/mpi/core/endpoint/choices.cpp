#include "jobs/mpi/core/endpoint/choices.hpp"

namespace warmgrid::mpi {
namespace {

// Steps wrap around.
bool is_before(std::uint32_t step, std::uint32_t other) {
  return static_cast<std::int32_t>(step - other) < 0;
}

}  // namespace

UnsafeChoices::UnsafeChoices(Routes& routes, const Start& start)
    : routes_(routes), self_(start.rank), ranks_(start.size), reported_(start.size) {
  ranks_[self_].stable = reported_[self_] = start.logged_choices;
}

void UnsafeChoices::add_own(const Choice& choice) {
  ranks_[self_].rest.push_back(choice);
  ++held_;
  ++version_;
}

void UnsafeChoices::forget_before(Known& known, std::uint64_t count) {
  if (count <= known.stable) return;
  const std::size_t gone = std::min<std::uint64_t>(count - known.stable, known.rest.size());
  known.rest.erase(known.rest.begin(), known.rest.begin() + static_cast<std::ptrdiff_t>(gone));
  known.stable = count;
  held_ -= gone;
}

// What the sender has passed over is in the hub's log.
void UnsafeChoices::merge(const Choices& head, std::string_view body) {
  if (head.rank < 0 || head.rank >= std::ssize(ranks_) || head.rank == self_) return;
  Known& known = ranks_[head.rank];
  if (head.first > known.end()) forget_before(known, head.first);
  if (known.end() - head.first >= body.size() / sizeof(Choice)) return;
  const std::vector<Choice> fresh =
      items_in<Choice>(body.substr((known.end() - head.first) * sizeof(Choice)));
  known.rest.insert(known.rest.end(), fresh.begin(), fresh.end());
  held_ += fresh.size();
  ++version_;
}

void UnsafeChoices::on_stable(std::string_view counts) {
  const std::vector<std::uint64_t> stable = items_in<std::uint64_t>(counts);
  for (std::size_t rank = 0; rank < std::min(stable.size(), ranks_.size()); ++rank)
    forget_before(ranks_[rank], stable[rank]);
}

template <class Send>
void UnsafeChoices::send_from(int rank, std::uint64_t& cursor, Send send) const {
  const Known& known = ranks_[rank];
  for (cursor = std::max(cursor, known.stable); cursor < known.end();) {
    const std::span part = std::span(known.rest)
                               .subspan(cursor - known.stable,
                                        std::min<std::uint64_t>(known.end() - cursor, choices_per_packet));
    send(bytes_of(Choices{.rank = rank, .first = cursor}), bytes_of_all(part));
    cursor += part.size();
  }
}

// What rank 0 has is safe, since the job ends with it.
void UnsafeChoices::tell(Route& route) {
  if (self_ == 0 || route.choices_version == version_) return;
  route.choices_version = version_;
  route.choices_told.resize(ranks_.size());
  for (int rank = 1; rank < std::ssize(ranks_); ++rank) {
    if (rank == route.member.rank) continue;
    send_from(rank, route.choices_told[rank],
              [&](std::string_view head, std::string_view body) { routes_.send(route, head, body); });
  }
}

void UnsafeChoices::report(bool own_only) {
  for (int rank = 1; rank < std::ssize(ranks_); ++rank) {
    if (own_only && rank != self_) continue;
    send_from(rank, reported_[rank],
              [&](std::string_view head, std::string_view body) { routes_.carrier.to_hub(head, body); });
  }
}

Chooser::State Chooser::look(Choice::What what) {
  std::deque<Choice>& logged = logged_[what];
  if (!logged.empty()) return logged.front().step == step_ ? State::logged : State::missing;
  if (last_logged_step_ && *last_logged_step_ != step_) return State::missing;
  return received_ < start_.logged_choices || has_proposed_ ? State::pending : State::open;
}

std::uint64_t Chooser::follow(Choice::What what) {
  const std::uint64_t value = peek(what);
  if (--logged_[what].front().times == 0) logged_[what].pop_front();
  return value;
}

bool Chooser::make(Choice::What what, std::uint64_t value, std::uint16_t times) {
  if (start_.choosing == Choosing::freely) return true;
  if (is_joint()) {
    has_proposed_ = true;
    carrier_.to_hub(bytes_of(Choices{.rank = start_.rank, .first = received_}),
                    bytes_of(Choice{value, step_, what, times}));
    return false;
  }
  Choice& run = runs_[what];
  const bool is_open = (open_kinds_ >> what & 1U) != 0;
  if (is_open && run.value == value && run.times < UINT16_MAX) return ++run.times, true;
  // Any start of the log must make sense, so no source or turn gets ahead of the other.
  if (is_open) what <= Choice::turn ? close_runs() : unsafe_.add_own(run);
  run = {value, step_, what};
  open_kinds_ |= 1U << what;
  return true;
}

void Chooser::close_runs() {
  for (int what = Choice::kinds - 1; open_kinds_ != 0; --what) {
    if ((open_kinds_ >> what & 1U) != 0) unsafe_.add_own(runs_[what]);
    open_kinds_ &= ~(1U << what);
  }
}

void Chooser::step() {
  close_runs();
  ++step_;
  if (!last_logged_step_) return;
  for (std::deque<Choice>& logged : logged_) {
    while (!logged.empty() && is_before(logged.front().step, step_)) logged.pop_front();
  }
  if (is_before(*last_logged_step_, step_)) last_logged_step_.reset();
}

void Chooser::on_logged(std::string_view body) {
  has_proposed_ = false;
  for (const Choice& choice : items_in<Choice>(body)) {
    ++received_;
    if (choice.what >= Choice::kinds || choice.times == 0 || is_before(choice.step, step_)) continue;
    logged_[choice.what].push_back(choice);
    last_logged_step_ = choice.step;
  }
}

}  // namespace warmgrid::mpi
