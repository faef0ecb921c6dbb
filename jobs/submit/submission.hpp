// Hands a batch job to the coordinator, with its folder, its programs and its environment.
#pragma once

#include "client/shipping/environment_upload.hpp"
#include "jobs/dialects/parsed_job.hpp"
#include "jobs/submit/coordinator_calls.hpp"

namespace warmgrid::batch {

struct Submission {
  std::string folder = std::filesystem::current_path();
  shipping::OnSending on_sending = [](std::uint64_t, std::uint64_t) {};
  std::optional<std::string> input;  // its stdin
  bool is_attended = false;          // the caller brings its files back, and no helper
  std::function<void(const std::string&)> warn;
  std::function<void(const std::string&)> inform;  // of what goes with it
};

void add_dependencies(client::Session& session, const Reading& job, pb::Batch& batch);

// Returns the job's id, when it is durable.
std::uint64_t submit(client::Session& session, Reading job, const Submission& how);

// Such a job is not refused, since a peer that fits may yet join.
void warn_if_no_peer_fits(client::Session& session, std::uint64_t job, const Submission& how);

// For a job that awaits files: sends those that have appeared in its last folder, and lets it run.
void send_late_files(client::Session& session, const Details& unit);

}  // namespace warmgrid::batch
