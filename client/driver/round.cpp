#include "warmgrid/round.hpp"

#include "client/driver/handles.hpp"

namespace warmgrid {
using namespace client;

namespace {

constexpr int most_lost_results = 3;  // in a row
constexpr std::uint64_t most_bytes_ahead = 32 * MiB;

std::string describe(const TaskError::Details& details) {
  std::string text = fmt::format("shard {} of \"{}\" failed on {}", details.shard, details.dataset,
                                 details.tried_on.empty() ? "a peer" : details.tried_on.back());
  if (details.tried_on.size() > 1) {
    text += " (and before that on " + details.tried_on.front();
    for (std::size_t i = 1; i + 1 < details.tried_on.size(); ++i) text += ", " + details.tried_on[i];
    text += ")";
  }
  text += ": " + details.message;
  if (!details.stderr_tail.empty()) text += "\nthe end of the worker's stderr:\n" + details.stderr_tail;
  while (text.ends_with('\n')) text.pop_back();
  return printable_lines(text);
}

TaskError error_of(const std::string& dataset, const pb::TaskFailure& failure) {
  return TaskError({.dataset = dataset,
                    .shard = failure.shard(),
                    .tried_on = {failure.tried_on().begin(), failure.tried_on().end()},
                    .crashed = failure.kind() == pb::TaskFailure::CRASH,
                    .message = failure.message(),
                    .stderr_tail = failure.stderr_tail()});
}

// With the core locked.
void throw_if_failed(const Round::Impl& round, Core& core) {
  const Answers& answers = core.answers_of(round.ticket.number());
  if (!answers.error) return;
  if (answers.error->kind() == Error::Kind::doubt) throw Error(core.take_doubt().value_or(*answers.error));
  if (answers.error->kind() == Error::Kind::task)
    throw error_of(round.dataset->name, *answers.first_failure());
  const std::optional<Error>& refused_grant = core.state_of(round.grant->number()).error;
  throw Error(refused_grant && answers.error->kind() == Error::Kind::failed ? *refused_grant
                                                                            : *answers.error);
}

// Null if it could not be fetched, or a doubt has come meanwhile.
std::optional<std::string> take_large(Round::Impl& round, const BlobRef& blob, Span span) {
  Session& session = round.ticket.session();
  const RequestNumber number = round.ticket.number();
  round.downloads.try_emplace(blob, session, blob);
  transfer::Outcome fetched = round.downloads.extract(blob).mapped().wait(
      [&](Core& core) { return core.answers_of(number).error.has_value(); });
  if (!fetched.blob && ++round.lost_results > most_lost_results)
    fail("cannot fetch the result of shard {}: {}", span.first, printable(fetched.error));
  if (fetched.blob) round.lost_results = 0;
  const bool is_taken = session.with_core([&](Core& core) {
    Answers& answers = core.answers_of(number);
    if (!answers.has_next() || *answers.next() != Answers::Outcome(blob) || answers.next_span() != span)
      return false;
    fetched.blob ? void(core.pop(number)) : core.ask_again(number);
    return fetched.blob != nullptr;
  });
  return is_taken ? std::optional(fetched.take_bytes()) : std::nullopt;
}

std::optional<TaskResult> take_next(Round::Impl& round) {
  Session& session = round.ticket.session();
  const RequestNumber number = round.ticket.number();
  while (true) {
    std::optional<TaskResult> result;
    std::optional<BlobRef> large;
    bool is_over = false;
    bool has_moved = false;
    session.wait_until(Time::min(), [&](Core& core) {
      throw_if_failed(round, core);
      Answers& answers = core.answers_of(number);
      answers.is_attended = true;
      round.taker = std::this_thread::get_id();
      Answers::Outcome* outcome = answers.next();
      if (outcome == nullptr) return is_over = answers.all_taken();
      result.emplace().shard = answers.next_span().first;
      result->shards = answers.next_span().count;
      result->is_trusted = answers.is_next_trusted();
      if (auto* bytes = std::get_if<std::string>(outcome))
        result->bytes = std::move(*bytes);
      else if (const auto* blob = std::get_if<BlobRef>(outcome))
        large = *blob;
      else
        result->error = error_of(round.dataset->name, *std::get<2>(*outcome));
      has_moved = !large && core.pop(number);
      return true;
    });
    if (has_moved) session.with_core([](Core&) {});
    if (is_over || (result && !large)) return result;
    round.await_next(result ? Time::min() : never);
    if (auto bytes = large ? take_large(round, *large, {result->shard, result->shards}) : std::nullopt) {
      result->bytes = std::move(*bytes);
      return result;
    }
  }
}

void record_timing(Round::Impl& round) {
  pb::ProfiledRound& record = round.timing->record;
  round.ticket.session().wait_until(Time::min(), [&](Core& core) {
    Answers& answers = core.answers_of(round.ticket.number());
    if (answers.trace) record.set_answered(profiling::micros(answers.traced.time_since_epoch()));
    record.set_resent(answers.resent);
    record.set_allocated_trace(answers.trace.release());
    return true;
  });
  record.set_dataset(round.dataset->name);
  record.set_fold(profiling::micros(round.timing->fold));
  profiling::record(record);
}

}  // namespace

bool Round::Impl::await_next(Time deadline) {
  Session& session = ticket.session();
  return session.await_results(deadline, [&](Core& core) {
    Answers& answers = core.answers_of(ticket.number());
    answers.is_attended = true;
    const std::vector<BlobRef> ahead = answers.large_ahead(most_bytes_ahead);
    // One that an earlier result has displaced is kept, unless there are many.
    if (downloads.size() > 2 * ahead.size())
      std::erase_if(downloads,
                    [&](const auto& entry) { return std::ranges::count(ahead, entry.first) == 0; });
    for (const BlobRef& blob : ahead) downloads.try_emplace(blob, session, blob);
    return answers.has_next() || answers.all_taken() || answers.error;
  });
}

TaskError::TaskError(Details details) : Error(Kind::task, describe(details)) {
  if (details.tried_on.empty()) details.tried_on.emplace_back();
  details_ = std::make_shared<const Details>(std::move(details));
}

Round::Round(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Round::Round(Round&& other) noexcept = default;
Round& Round::operator=(Round&& other) noexcept {
  const Round replaced(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

Round::~Round() {
  if (impl_ && impl_->is_update) {
    impl_->ticket.session().wait_until(never, [&](Core& core) {
      const Answers& answers = core.answers_of(impl_->ticket.number());
      return answers.logged || answers.missing() == 0 || answers.error;
    });
  }
  if (impl_ && impl_->timing) record_timing(*impl_);
}

std::optional<TaskResult> Round::next() {
  Impl::Timing* timing = impl_->timing.get();
  if (timing == nullptr) return take_next(*impl_);
  if (timing->returned != never) timing->fold += Time::clock::now() - timing->returned;
  timing->returned = never;
  std::optional<TaskResult> result = take_next(*impl_);
  if (result) timing->returned = Time::clock::now();
  return result;
}

bool Round::wait_for(std::chrono::milliseconds time) const {
  const Time deadline = time < std::chrono::years{10} ? std::chrono::steady_clock::now() + time : never;
  Session& session = impl_->ticket.session();
  bool stops_taking = false;
  const auto has_ended = [&](Core& core) {
    const Answers& answers = core.answers_of(impl_->ticket.number());
    stops_taking = answers.is_attended && impl_->taker == std::this_thread::get_id();
    return answers.missing() == 0 || answers.error;
  };
  if (session.wait_until(Time::min(), has_ended)) return true;
  if (time <= time.zero()) return false;
  if (stops_taking)
    session.with_core([&](Core& core) { core.answers_of(impl_->ticket.number()).is_attended = false; });
  return session.wait_until(deadline, has_ended);
}

void Round::cancel() {
  if (impl_->is_update) fail_input("an update cannot be cancelled");
  impl_->ticket.session().with_core([&](Core& core) {
    core.stop_round(impl_->ticket.number(), {Error::Kind::cancelled, "the round was cancelled"});
  });
}

std::vector<std::string> Round::liars() const {
  return impl_->ticket.session().with_core([&](Core& core) {
    const std::set<std::string>& liars = core.answers_of(impl_->ticket.number()).liars;
    return std::vector(liars.begin(), liars.end());
  });
}

std::uint64_t Round::number() const {
  return impl_->ticket.session().with_core(
      [&](Core& core) { return core.ordinal_of(impl_->ticket.number()); });
}

std::size_t Round::tasks() const { return impl_->tasks; }

std::size_t Round::answered() const {
  std::size_t missing = 0;
  impl_->ticket.session().wait_until(never, [&](Core& core) {
    missing = core.answers_of(impl_->ticket.number()).missing();
    return true;
  });
  return tasks() - missing;
}

}  // namespace warmgrid
