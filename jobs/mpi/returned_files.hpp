// Puts what the workers wrote into the job's folder. It comes from others' PCs, so none of it is trusted.
#pragma once

#include <map>
#include <set>

#include "jobs/mpi/core/hub.hpp"
#include "jobs/mpi/launch/log_file.hpp"
#include "jobs/mpi/launch/shared_state.hpp"

namespace warmgrid::mpi {

class ReturnedFiles : public FileSink {
 public:
  struct Terms {
    std::string folder;
    std::string waiting_room;    // a folder of ours
    std::set<std::string> sent;  // the files that the workers could change
    bool accepts_programs;
  };
  ReturnedFiles(Terms terms, const SharedState& first_rank)
      : terms_(std::move(terms)), first_rank_(first_rank) {}

  void add(Slot slot, std::string_view head, std::string_view body) override;
  void accept(Slot slot, Origin origin) override;
  void discard(Slot slot) override { waiting_.erase(slot); }
  Report deliver() override;

 private:
  struct File {
    FilePiece piece;
    std::string path;
    std::uint64_t at = 0;  // in the storage
    std::uint64_t size = 0;
  };
  struct Handed {
    Origin origin{};
    std::unique_ptr<LogFile> storage;
    std::uint64_t bytes = 0;
    std::vector<File> files;
    std::vector<FileUse> uses;
  };

  [[nodiscard]] bool has_changed(const std::string& path) const;
  [[nodiscard]] std::string find_stale_read() const;
  void place(const Handed& from, const File& file);
  void remark(const std::string& text);

  Terms terms_;
  const SharedState& first_rank_;
  std::map<Slot, Handed> waiting_;
  std::map<int, Handed> ranks_;
  std::set<std::string> written_;  // by a rank, here
  Report report_;
  std::size_t unsaid_remarks_ = 0;
};

}  // namespace warmgrid::mpi
