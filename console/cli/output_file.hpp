// A file that a command writes for its user. "-" is stdout.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "protocol/errors.hpp"
#include "protocol/files.hpp"
#include "protocol/text.hpp"

namespace warmgrid::cli {

// A regular file appears only when it is whole, so a failure leaves what was there before.
class OutputFile {
 public:
  explicit OutputFile(const std::string& name) : name_(name) {
    std::error_code error;
    const std::filesystem::file_status status = std::filesystem::status(name, error);
    if (name == "-") {
      file_ = Fd(::dup(STDOUT_FILENO));
    } else if (std::filesystem::exists(status) && !std::filesystem::is_regular_file(status)) {
      file_ = Fd(::open(name.c_str(), O_WRONLY | O_CLOEXEC));
    } else {
      target_ = std::filesystem::weakly_canonical(std::filesystem::absolute(name), error);
      draft_ = target_.string() + fmt::format(".{}.part", ::getpid());
      file_ = Fd(::open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      if (file_ && std::filesystem::exists(status))
        std::filesystem::permissions(draft_, status.permissions(), error);
    }
    if (!file_) fail_input("cannot write {}: {}", printable(name), std::generic_category().message(errno));
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() {
    if (!draft_.empty()) ::unlink(draft_.c_str());
  }

  void write(std::string_view bytes) { write_all(file_.get(), bytes, name_); }
  void finish() {
    if (draft_.empty()) return;
    if (::close(file_.release()) != 0 || ::rename(draft_.c_str(), target_.c_str()) != 0)
      fail_errno("cannot write {}", name_);
    draft_.clear();
  }

 private:
  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path draft_;
  Fd file_;
};

}  // namespace warmgrid::cli
