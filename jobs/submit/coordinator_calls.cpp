#include "jobs/submit/coordinator_calls.hpp"

#include <unistd.h>

#include "base/os/account.hpp"
#include "jobs/submit/script_references.hpp"
#include "protocol/host/platform.hpp"
#include "protocol/messages/messages.hpp"
#include "protocol/trust/grant.hpp"

namespace warmgrid::batch {

std::filesystem::path helper_folder() {
  return (Home::find().grid.parent_path() / "job-helper").lexically_normal();
}

// A file, since a PC's name may change and a folder may have several.
std::string home_name() {
  make_private_folder(helper_folder());
  return read_or_create_file(helper_folder() / "name", random_bytes<Nonce>().hex(), KiB);
}

std::string account_name() {
  const std::optional<Account> account = own_account();
  const char* name = account ? account->name.c_str() : std::getenv("USER");
  return name != nullptr ? name : "user";
}

Rows list_jobs(client::Session& session, pb::JobFilter filter, std::uint64_t* waiting) {
  Rows rows;
  for (bool more = true; more;) {
    pb::Call call;
    *call.mutable_list_jobs() = filter;
    pb::Reply reply = session.call(std::move(call)).wait();
    pb::JobList& page = *reply.mutable_jobs();
    if (waiting != nullptr && rows.empty()) *waiting = page.waiting();
    std::ranges::move(*page.mutable_rows(), std::back_inserter(rows));
    more = page.more() && !rows.empty() && filter.newest() == 0;
    if (more) filter.set_after(rows.back().id());
  }
  return rows;
}

Words keep_named(Rows& rows, const Words& names) {
  using Key = std::pair<std::uint64_t, std::optional<std::uint32_t>>;
  std::multimap<Key, std::size_t> wanted;
  for (std::size_t position = 0; position < names.size(); ++position) {
    const jobs::JobName name = jobs::read_job_name(names[position]);
    if (name.indices.empty()) wanted.emplace(Key{name.number, {}}, position);
    for (const std::uint32_t index : name.indices) wanted.emplace(Key{name.number, index}, position);
  }
  std::set<Key> used;
  std::erase_if(rows, [&](const pb::JobRow& row) {
    bool fits = false;
    for (const Key& key : {Key{row.job(), {}}, Key{row.id(), {}}, Key{row.job(), row.index()}}) {
      if (!wanted.contains(key)) continue;
      fits = true;
      used.insert(key);
    }
    return !fits;
  });
  Words unknown = names;
  for (const auto& [key, position] : wanted) {
    if (used.contains(key)) unknown[position].clear();
  }
  std::erase(unknown, "");
  return unknown;
}

Rows find_units(client::Session& session, const Words& names) {
  pb::JobFilter filter;
  filter.set_ended_too(true);
  for (const std::string& text : names) filter.add_ids(jobs::read_job_name(text).number);
  Rows rows = names.empty() ? Rows() : list_jobs(session, filter);
  if (const Words unknown = keep_named(rows, names); !unknown.empty())
    fail_input("Invalid job id specified: there is no job {}", printable(unknown[0]));
  return rows;
}

void change_jobs(client::Session& session, pb::JobChange::Kind kind, const std::vector<std::uint64_t>& ids,
                 pb::JobChange change) {
  if (ids.empty()) return;
  change.set_kind(kind);
  change.mutable_ids()->Assign(ids.begin(), ids.end());
  pb::Call call;
  *call.mutable_change_jobs() = std::move(change);
  session.call(std::move(call)).wait();
}

pb::Pool ask_pool(client::Session& session) {
  pb::Call call;
  call.set_pool(true);
  return session.call(std::move(call)).wait().pool();
}

std::string peek(client::Session& session, const pb::JobRow& row, const std::string& path,
                 std::optional<std::uint64_t> offset) {
  pb::Call call;
  pb::Peek& request = *call.mutable_peek();
  request.set_job(row.id());
  request.set_attempt(row.attempt());
  request.set_path(path);
  request.set_offset(offset.value_or(0));
  request.set_is_of_end(!offset);
  try {
    return session.call(std::move(call)).wait_for(std::chrono::seconds(3)).diagnostic_report().piece();
  } catch (const Error&) {
    return {};
  }
}

client::Ticket Details::ask(client::Session& session, std::uint64_t id) {
  pb::Call call;
  call.set_job_details(id);
  return session.call(std::move(call));
}

Details::Details(client::Session& session, const client::Ticket& asked) {
  const pb::Reply::Details details = asked.wait().details();
  // The elements of an array come with one proof.
  static thread_local std::pair<std::string, VerifiedJob> last;
  if (std::string proof = session.credentials().grid.str() + details.proof().SerializeAsString();
      proof != last.first)
    last = {std::move(proof), verify_job(session.credentials().grid, details.proof())};
  const VerifiedJob& job = last.second;
  row = details.row();
  digest = job.digest;
  grant = job.grant;
  is_ours = job.user.signing_key == session.credentials().self.signing_key;
  if (!parse(orders, grant.orders()) || script().runs_size() != script().batch().steps_size() ||
      script().runs().empty() || row.id() - row.job() >= unit_count(script().batch()))
    fail("the orders of job {} are malformed", row.id());
  // A job that 0.1.0 stored has no list of them.
  for (const std::string& word : grant.expires() == 0 ? Mentions(script()).words : std::set<std::string>())
    orders.mutable_script()->add_hidden(word);
  if (!details.results().data().empty() || details.results().has_blob()) results = details.results();
}

bool runs_again(client::Session& session, const Details& unit) {
  const pb::JobRow now = Details(session, unit.row.id()).row;
  return !has_ended(now.state()) || now.attempt() != unit.row.attempt();
}

std::string state_name(const pb::JobRow& row) {
  if (row.state() == pb::Progress::RUNNING && row.ending()) return "COMPLETING";
  return pb::Progress::State_Name(row.state() == pb::Progress::NOT_RUN ? pb::Progress::CANCELLED
                                                                       : row.state());
}

int exit_status(const pb::JobRow& row) {
  return row.state() == pb::Progress::COMPLETED ? 0
                                                : std::clamp(static_cast<int>(row.status() & 0xffU), 1, 255);
}

}  // namespace warmgrid::batch
