// What a program that is installed on this PC needs beside its own file: packages, modules, a runtime.
#pragma once

#include "client/shipping/environment_files.hpp"

namespace warmgrid::shipping {

// Such as python3.12 or Rscript.
bool is_interpreter_name(std::string_view name);

// The conda or venv environment in which the file lies. Empty if there is none.
std::filesystem::path prefix_of(const std::filesystem::path& file);
// The conda environment that `conda activate` would take. Empty if there is none.
std::filesystem::path conda_prefix_named(const std::string& name);

// Whether it is one of the system's shells, everyday tools or compilers. Each peer has its own.
bool is_basic_tool(const std::filesystem::path& program);

class InstalledPrograms {
 public:
  // An editable install within `job_folders` goes with those instead.
  explicit InstalledPrograms(EnvironmentFiles& files, std::vector<std::string> job_folders = {})
      : files_(files), job_folders_(std::move(job_folders)) {}

  // Does nothing for a basic tool. It may run an interpreter, to ask it for its folders.
  void add(const std::filesystem::path& program);
  // The interpreter of a script's first line, and those that a shell script calls.
  void add_interpreters_of(const std::filesystem::path& script);
  void add_prefix(const std::filesystem::path& prefix);
  // For a Python that has told its folders.
  void add_python(const std::filesystem::path& interpreter, const std::vector<std::string>& folders);
  // For mpi4py, whose MPI library must find its own plugins and launcher.
  void add_open_mpi();
  // The plugins of this library.
  void add_open_mpi(const std::filesystem::path& library);

  // Of the programs that were added, for people.
  [[nodiscard]] const std::set<std::string>& names() const { return names_; }

 private:
  void add_answers(const std::filesystem::path& program, const std::vector<std::string>& arguments);

  EnvironmentFiles& files_;
  std::vector<std::string> job_folders_;
  std::set<std::filesystem::path> seen_;
  std::set<std::string> names_;
};

}  // namespace warmgrid::shipping
