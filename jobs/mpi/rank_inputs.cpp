#include "jobs/mpi/rank_inputs.hpp"

#include <fstream>

#include "jobs/submit/named_programs.hpp"
#include "protocol/jobs/environment.hpp"

namespace warmgrid::mpi {
namespace {

namespace fs = std::filesystem;
using shipping::Program;

constexpr int deepest_wrappers = 4;

std::optional<fs::path> program_named(const std::string& word) {
  auto file = find_program(word);
  if (!file) file = find_program("./" + word);
  return file ? std::optional(fs::absolute(*file).lexically_normal()) : std::nullopt;
}

// Empty if it is no shell script.
std::string shell_text(const fs::path& file) {
  std::error_code unknown;
  std::string text(fs::is_regular_file(file, unknown) ? 256 * KiB : 0, '\0');
  if (!text.empty())
    text.resize(std::ifstream(file, std::ios::binary).read(text.data(), std::ssize(text)).gcount());
  const std::string first = text.substr(0, text.find('\n'));
  return file.extension() == ".sh" || (first.starts_with("#!") && first.find("sh") != std::string::npos)
             ? text + '\n'
             : "";
}

// Every program with MPI's C++ bindings has their call for spawning.
void check_calls(const fs::path& file, const Program& program) {
  const bool has_bindings = std::ranges::any_of(program.libraries, [](const auto& library) {
    return library.first.starts_with("libmpi") && library.first.find("cxx") != std::string::npos;
  });
  for (const std::string& call : program.mpi_calls) {
    const std::string name = lower_case(call);
    if (name.starts_with("mpi_win_allocate") || (name.starts_with("mpi_comm_spawn") && !has_bindings) ||
        (name.starts_with("mpi_win_create") && name.find("keyval") == std::string::npos &&
         name.find("errhandler") == std::string::npos))
      fail_input(
          "{} uses {}, which --resilient does not support; run it with plain `warmgrid mpirun`, or add "
          "--skip-call-check if this run does not need the call",
          printable(file.string()), printable(call));
  }
}

}  // namespace

RankInputs::RankInputs(const Words& command, bool checks_calls) {
  const std::optional<fs::path> file = program_named(command.at(0));
  if (!file)
    fail_input("cannot run {}: there is no such program, or it is not executable", printable(command[0]));
  file_ = *file;
  if (const std::string text = shell_text(file_);
      text.starts_with("#!") && text[text.find_first_of("\r\n")] == '\r')
    fail_input(
        "{} has carriage returns at its line ends, so Linux cannot start it; save it with LF line ends",
        printable(command[0]));
  script_.mutable_batch()->set_folder(fs::current_path());
  if (const char* home = std::getenv("HOME")) script_.set_home(home);
  pb::Script::Run& run = *script_.add_runs();
  run.set_executable(file_);
  run.mutable_arguments()->Add(command.begin() + 1, command.end());

  std::set<fs::path> seen;
  for (int depth = 0; depth < deepest_wrappers; ++depth) {
    const batch::Mentions mentions(script_);
    named_.assign(mentions.words.begin(), mentions.words.end());
    for (const std::string& word : mentions.words) {
      // A script's own folder is often put before a name.
      const std::string name = word.starts_with('/') && !fs::exists(word) ? word.substr(1) : word;
      const std::optional<fs::path> found = name.empty() ? std::nullopt : program_named(name);
      const fs::path path = found.value_or(name);
      if (!seen.insert(path).second || shipping::is_basic_tool(path)) continue;
      std::optional<Program> program = found ? Program::inspect(path) : std::nullopt;
      if (program)
        programs_.emplace(path, std::move(*program));
      else if (!is_system_path(path.string()) || path == file_)
        *script_.mutable_text() += shell_text(path);
    }
  }
  if (programs_.contains(file_) && programs_.at(file_).is_static)
    fail_input(
        "{} is linked statically, so --resilient cannot take over its MPI calls; link it to a shared MPI "
        "library",
        printable(file_.string()));
  for (const auto& [path, program] : programs_) {
    if (checks_calls) check_calls(path, program);
  }
}

bool RankInputs::is_mpi_program() const {
  return programs_.contains(file_) && programs_.at(file_).mpi != Program::Mpi::none;
}

// MPICH needs only its libraries, which peers with no sandbox can have too. All else goes as an environment.
std::string RankInputs::add_to(jobs::JobUpload& upload, const jobs::JobUpload::Say& say,
                               const shipping::OnSending& on_sending) const {
  if (is_mpi_program() && programs_.at(file_).mpi == Program::Mpi::mpich &&
      shipping::prefix_of(file_).empty())
    return upload.add_program(file_, programs_.at(file_));
  const std::string& folder = script_.batch().folder();
  shipping::EnvironmentFiles files([&](const std::string& text) { say("warning: " + text); });
  shipping::InstalledPrograms installed(files, {folder});
  Words paths;
  for (const std::string& word : named_) paths.push_back(fs::path(folder) / word);
  batch::add_installed_programs(batch::Mentions(script_), paths, installed, files.warn);
  for (const auto& [path, program] : programs_) {
    if (program.mpi == Program::Mpi::none && is_system_path(path.string())) continue;
    files.add_libraries_of(path);
    if (!is_within(path.string(), folder)) installed.add(path);
    if (program.mpi == Program::Mpi::open_mpi) installed.add_open_mpi(program.libraries.at("libmpi.so.40"));
  }
  installed.add_open_mpi();
  for (const std::string& path : paths) {
    std::error_code unknown;
    const fs::path script = fs::path(path).lexically_normal();
    if (!is_within(script.string(), folder) && !programs_.contains(script) &&
        fs::is_regular_file(script, unknown) &&
        (script == file_ || script.extension() == ".py" || !shell_text(script).empty()))
      installed.add(script);
  }
  upload.add_environment(files, installed.names(), on_sending);
  return file_;
}

}  // namespace warmgrid::mpi
