// `warmgrid put`, `get` and `rm`.
#include <fcntl.h>
#include <unistd.h>

#include "console/cli/commands.hpp"
#include "console/cli/terminal.hpp"
#include "protocol/errors.hpp"
#include "protocol/files.hpp"
#include "protocol/text.hpp"
#include "warmgrid/driver.hpp"

namespace warmgrid::cli {
namespace {
namespace fs = std::filesystem;

// A regular file appears only when it is whole, so a failure leaves what was there before.
class OutputFile {
 public:
  explicit OutputFile(const std::string& name) : name_(name) {
    std::error_code error;
    const fs::file_status status = fs::status(name, error);
    if (name == "-") {
      file_ = Fd(::dup(STDOUT_FILENO));
    } else if (fs::exists(status) && !fs::is_regular_file(status)) {
      file_ = Fd(::open(name.c_str(), O_WRONLY | O_CLOEXEC));
    } else {
      target_ = fs::weakly_canonical(fs::absolute(name), error);
      draft_ = target_.string() + fmt::format(".{}.part", ::getpid());
      file_ = Fd(::open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      if (file_ && fs::exists(status)) fs::permissions(draft_, status.permissions(), error);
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
  fs::path target_;
  fs::path draft_;
  Fd file_;
};

}  // namespace

int put(PutArguments arguments) {
  std::vector<fs::path> files;
  files.reserve(arguments.files.size());
  for (const std::string& file : arguments.files) files.emplace_back(file == "-" ? "/dev/stdin" : file);
  ProgressBar bar;
  arguments.options.on_progress = [&](const PutProgress& progress) {
    bar.show(progress.stage == PutProgress::Stage::sending ? "sending" : "loading", progress.fraction);
  };
  const PutResult result = connect(connect_options()).put_files(arguments.name, files, arguments.options);
  const Dataset& data = result.dataset;
  say(fmt::format("\"{}\" is resident: {}, {} in {}, {}; sent {} ({})", data.name(),
                  count_of(data.rows(), "row"), format_size(data.bytes()), count_of(data.shards(), "shard"),
                  count_of(result.min_replicas, "replica"), count_of(result.shards_sent, "shard"),
                  format_size(result.bytes_sent)));
  if (result.min_replicas < arguments.options.replicas) {
    say(fmt::format("warning: too few peers have room for {}; the rest are made when peers join",
                    count_of(arguments.options.replicas, "replica")));
  }
  return 0;
}

int get(const std::string& name, const std::string& output) {
  const Dataset data = connect(connect_options()).dataset(name);
  OutputFile file(output);
  ProgressBar bar;
  std::uint64_t written = 0;
  data.export_to([&](std::string_view bytes) {
    file.write(bytes);
    if (output != "-") bar.show("writing", written += bytes.size(), data.bytes());
  });
  file.finish();
  return 0;
}

int remove(const std::string& name) {
  connect(connect_options()).remove(name);
  return 0;
}

}  // namespace warmgrid::cli
