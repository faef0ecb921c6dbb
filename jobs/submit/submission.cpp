#include "jobs/submit/submission.hpp"

#include <map>

#include <unistd.h>

#include "client/shipping/variables.hpp"
#include "jobs/submit/defaults.hpp"
#include "jobs/submit/fetch_records.hpp"
#include "jobs/submit/mail.hpp"
#include "jobs/submit/script_inputs.hpp"

namespace warmgrid::batch {
namespace {

namespace fs = std::filesystem;

// A script that names the current folder by way of a link must find it there.
std::string folder_as_named(const pb::Script& script, const std::string& folder) {
  const char* shells = std::getenv("PWD");
  std::error_code unknown;
  const bool is_alias = shells != nullptr && *shells == '/' &&
                        fs::path(shells).lexically_normal() == shells &&
                        fs::equivalent(shells, folder, unknown);
  return is_alias && script.text().find(shells) != std::string::npos &&
                 script.text().find(folder) == std::string::npos
             ? shells
             : folder;
}

void add_environment(const Reading& job, const Submission& how, pb::Orders& orders) {
  if (job.exports_all) {
    const shipping::Variables environment = shipping::shareable_variables(job.exported);
    orders.mutable_environment()->Add(environment.shared.begin(), environment.shared.end());
    if (!environment.withheld.empty())
      how.inform(environment.notice() + "; naming one for export passes it on");
  }
  for (const std::string& variable : job.exported) {
    if (variable.find('=') != std::string::npos || std::getenv(variable.c_str()) != nullptr)
      orders.add_environment(shipping::named_variable(variable));
    else
      how.warn(fmt::format("warning: there is no variable \"{}\" to pass on", variable));
  }
}

}  // namespace

void add_dependencies(client::Session& session, const Reading& job, pb::Batch& batch) {
  Words arrays;
  for (const auto& [kind, text] : job.after) {
    if (!jobs::read_job_name(text).indices.empty()) arrays.push_back(text);
  }
  std::map<std::pair<std::uint64_t, std::uint32_t>, std::uint64_t> elements;
  for (const pb::JobRow& row : find_units(session, arrays)) elements[{row.job(), row.index()}] = row.id();

  for (std::size_t place = 0; place < job.after.size(); ++place) {
    const auto& [kind, text] = job.after[place];
    const jobs::JobName name = jobs::read_job_name(text);
    std::vector<std::uint64_t> ids;
    if (name.indices.empty()) ids.push_back(name.number);
    for (const std::uint32_t index : name.indices) {
      if (const auto found = elements.find({name.number, index}); found != elements.end())
        ids.push_back(found->second);
    }

    for (const std::uint64_t id : ids) {
      pb::Dependency& dependency = *batch.add_after();
      dependency.set_kind(kind);
      dependency.set_job(id);
      if (job.delays.contains(place)) dependency.set_delay_seconds(job.delays.at(place));
      dependency.set_whole(name.indices.empty());
    }
  }
}

std::uint64_t submit(client::Session& session, Reading job, const Submission& how) {
  settle(job, folder_as_named(job.script, how.folder));
  pb::Orders orders;
  pb::Script& script = *orders.mutable_script() = job.script;
  add_environment(job, how, orders);
  add_dependencies(session, job, *script.mutable_batch());
  if (!how.is_attended) script.mutable_batch()->set_home(home_name());
  if (const std::string problem = prepare_mail(script); !problem.empty()) how.warn("warning: " + problem);
  script.set_packed(std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1));

  // The coordinator must know for certain which of the earlier jobs' files are in the folder.
  const Fd turn = script.batch().after().empty() && !script.batch().singleton()
                      ? Fd()
                      : FetchRecords(helper_folder()).take_turn();
  std::uint64_t id = 0;
  jobs::send_whole([&] {
    pb::Orders packed = orders;
    jobs::JobUpload upload(session, how.warn);
    pack(session, *packed.mutable_script(), how, upload);
    how.inform(upload.summary(packed.environment().size()));
    pb::Call call;
    *call.mutable_job() = upload.seal(packed.script().name(), packed);
    id = session.call(std::move(call)).wait().job();
  });
  return id;
}

void warn_if_no_peer_fits(client::Session& session, std::uint64_t job, const Submission& how) try {
  pb::JobFilter filter;
  filter.add_ids(job);
  filter.set_newest(1);
  for (const pb::JobRow& row : list_jobs(session, filter)) {
    if (row.reason() == "BadConstraints" || row.reason() == "PartitionConfig")
      how.warn(fmt::format("warning: job {} waits until a peer joins that can run it: {}", job, row.why()));
  }
} catch (const Error& error) {
  how.warn(fmt::format("warning: job {} is submitted, but its state is unknown: {}", job, error.what()));
}

void send_late_files(client::Session& session, const Details& unit) {
  jobs::send_whole([&] {
    jobs::JobUpload upload(session, [](const std::string&) {}, unit.grant);
    upload.add_folder(*unit.script().folders().rbegin(), {}, jobs::JobUpload::Access::writable);
    pb::Call call;
    call.mutable_amend()->set_job(unit.row.job());
    *call.mutable_amend()->mutable_order() = upload.seal(unit.script().name(), unit.orders);
    session.call(std::move(call)).wait();
  });
}

}  // namespace warmgrid::batch
