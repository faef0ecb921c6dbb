// What goes to the peers so that a rank's command runs there: its programs, and what those need.
#pragma once

#include "base/os/process.hpp"
#include "jobs/submit/job_upload.hpp"

namespace warmgrid::mpi {

class RankInputs {
 public:
  // Throws if the command cannot run as a resilient job. With `checks_calls`, so do calls that it merely has.
  RankInputs(const Words& command, bool checks_calls);

  [[nodiscard]] const std::filesystem::path& file() const { return file_; }
  // Whether that file is linked to an MPI library.
  [[nodiscard]] bool is_mpi_program() const;
  // The words that may name files of the job's folder.
  [[nodiscard]] const Words& named() const { return named_; }

  // Returns the program's path on a peer.
  std::string add_to(jobs::JobUpload& upload, const jobs::JobUpload::Say& say,
                     const shipping::OnSending& on_sending) const;

 private:
  std::filesystem::path file_;
  pb::Script script_;  // the command, and the scripts that it names
  Words named_;
  std::map<std::filesystem::path, shipping::Program> programs_;
};

}  // namespace warmgrid::mpi
