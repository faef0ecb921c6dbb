#include "console/commands/batch/context.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "console/commands/batch/helper.hpp"
#include "console/support/sessions.hpp"
#include "console/support/terminal.hpp"
#include "jobs/submit/child_jobs.hpp"
#include "jobs/submit/trial.hpp"

namespace warmgrid::cli {
namespace {

// Programs that drive sbatch or qsub often read both as one, and expect nothing but the id.
bool outputs_share_a_pipe() {
  struct stat out{};
  struct stat errors{};
  return ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &errors) == 0 && S_ISFIFO(out.st_mode) &&
         out.st_ino == errors.st_ino;
}

}  // namespace

client::Session& BatchContext::session() {
  if (!session_) session_ = client::Session::open(connect_options());
  return *session_;
}

void BatchContext::warn(const std::string& text) const { say(command_ + ": " + printable(text)); }

void BatchContext::warn_of(const batch::Reading& job) const {
  for (const auto& [subject, text] : job.warnings) warn("warning: " + text);
}

void BatchContext::act_for(const pb::HomeCommand& request) {
  request_ = request;
  const batch::Details& parent = parent_.emplace(session(), request.job());
  if (!parent.is_ours || !parent.script().batch().runs_commands() ||
      parent.row.attempt() != request.attempt() || parent.row.state() != pb::Progress::RUNNING)
    fail("job {} is not running", request.job());
}

void BatchContext::keep_own(Rows& rows) const {
  std::erase_if(rows, [&](const pb::JobRow& row) {
    return parent_ && (!row.yours() || batch::origin_of(row) != batch::origin_of(parent_->row));
  });
}

batch::Source BatchContext::script(const std::string& file, const std::string& stdin_name) const {
  if (!parent_) return batch::Source::load(file, stdin_name);
  const auto sent = std::ranges::find(request_.files(), file, &pb::HomeCommand::File::name);
  if (sent == request_.files().end())
    fail_input("Unable to open file {}; inside a job, a script has at most 60 KiB", printable(file));
  return {file == "-" ? stdin_name : file, sent->text()};
}

Rows BatchContext::units(const Words& names) {
  Rows all = batch::find_units(session(), names);
  keep_own(all);
  if (const Words unknown = batch::keep_named(all, names); !unknown.empty())
    fail_input("Invalid job id specified: there is no job {}", printable(unknown[0]));
  return all;
}

Rows BatchContext::rows(pb::JobFilter filter, const Words& names) {
  for (const std::string& name : names) filter.add_ids(jobs::read_job_name(name).number);
  filter.set_seen_from(batch::home_name());
  Rows all = batch::list_jobs(session(), filter);
  keep_own(all);
  if (std::ranges::any_of(all, &pb::JobRow::awaits_helper)) start_helper();
  if (!names.empty()) batch::keep_named(all, names);
  if (const auto row = std::ranges::find_if(all, &pb::JobRow::stranded);
      row != all.end() && row->yours() && !is_quiet)
    warn(fmt::format("warning: job {}: {}", row->id(), row->why()));
  if (!filter.ended_too()) std::erase_if(all, std::not_fn(cli::is_open));
  const std::string account = batch::account_name();
  for (pb::JobRow& row : all) {
    if (row.yours()) row.set_user(account);
  }
  return all;
}

void BatchContext::change(pb::JobChange::Kind kind, const Rows& units, const pb::JobChange& details) {
  if (units.empty() ||
      (kind != pb::JobChange::CANCEL && kind != pb::JobChange::HOLD && kind != pb::JobChange::RELEASE))
    return send_change(kind, units, details);
  if (const ChangeOutcome outcome = change_and_tell(kind, units, details); !outcome.took_effect)
    warn("warning: " + outcome.text);
}

ChangeOutcome BatchContext::change_and_tell(pb::JobChange::Kind kind, const Rows& units,
                                            const pb::JobChange& details) {
  send_change(kind, units, details);
  pb::JobFilter filter;
  filter.set_ended_too(true);
  for (const pb::JobRow& row : units) filter.add_ids(row.id());
  return outcome_of(
      kind, units, after_change("the jobs are changed", [&] { return batch::list_jobs(session(), filter); }));
}

void BatchContext::send_change(pb::JobChange::Kind kind, const Rows& units, const pb::JobChange& details) {
  std::vector<std::uint64_t> ids(units.size());
  std::ranges::transform(units, ids.begin(), &pb::JobRow::id);
  std::error_code unknown;
  if ((std::ranges::all_of(units, &pb::JobRow::yours) &&
       std::ranges::count(units, "JobHeldAdmin", &pb::JobRow::reason) == 0) ||
      parent_ || !std::filesystem::exists(Home::find().admin_key(), unknown))
    return batch::change_jobs(session(), kind, ids, details);
  batch::change_jobs(*open_as_admin(), kind, ids, details);
}

batch::Submission BatchContext::submission() const {
  return {.on_sending = sending_bar(),
          .warn = [this](const std::string& text) { warn(text); },
          .inform =
              [this](const std::string& text) {
                if (!outputs_share_a_pipe()) warn(text);
              }};
}

std::uint64_t BatchContext::submit(const batch::Reading& job, const batch::Submission& how) {
  try {
    submitted = parent_ ? batch::submit_child(session(), job, *parent_, request_.folder())
                        : batch::submit(session(), job, how);
  } catch (const Error& refusal) {
    if (parent_ || !is_open()) throw;
    throw batch::with_place(refusal, session(), job, how.folder);
  }
  if (parent_) how.inform(fmt::format("job {} starts when this job has ended, with its files", submitted));
  start_helper();
  if (!parent_) batch::warn_if_no_peer_fits(session(), submitted, how);
  return submitted;
}

int BatchContext::await(std::uint64_t job) {
  using namespace std::chrono_literals;
  const Words name{std::to_string(job)};
  pb::JobFilter filter;
  filter.set_newest(1);
  filter.set_home(batch::home_name());
  filter.add_ids(job);
  for (Duration pause = 10ms; !batch::list_jobs(session(), filter).empty();
       pause = std::min<Duration>(pause * 3 / 2, 500ms)) {
    start_helper();
    std::this_thread::sleep_for(pause);
  }
  filter.Clear();
  filter.set_ended_too(true);
  int status = 0;
  for (const pb::JobRow& row : rows(filter, name))
    status = std::max({status, batch::exit_status(row), row.stranded() ? 1 : 0});
  return status;
}

int BatchContext::attend(const batch::Reading& job) {
  warn_of(job);
  return batch::attend(session(), job, submission());
}

bool is_of_user(const pb::JobRow& row, const Words& users) {
  const char* login = std::getenv("USER");
  return is_among(row.user(), users) || (row.yours() && (is_among(std::to_string(::getuid()), users) ||
                                                         (login != nullptr && is_among(login, users))));
}

bool is_open(const pb::JobRow& row) { return !has_ended(row.state()); }

std::int64_t seconds_run(const pb::JobRow& row) {
  return row.started() == 0 ? 0
                            : std::max<std::int64_t>(
                                  (row.ended() != 0 ? row.ended() : std::time(nullptr)) - row.started(), 0);
}

}  // namespace warmgrid::cli
