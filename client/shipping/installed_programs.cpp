#include "client/shipping/installed_programs.hpp"

#include <fcntl.h>

#include <fstream>
#include <sstream>

#include "base/errors.hpp"
#include "base/os/process.hpp"
#include "base/text.hpp"
#include "client/shipping/file_selection.hpp"
#include "client/shipping/program_libraries.hpp"
#include "protocol/jobs/environment.hpp"
#include "protocol/jobs/tree.hpp"

namespace warmgrid::shipping {
namespace {

namespace fs = std::filesystem;

// Compilers are here since they need the headers and libraries of the PC that they run on.
constexpr std::string_view basic_tools =
    " [ ar as awk base32 base64 basename bash c++ cat cc chgrp chmod chown cksum clang clang++ cmake cmp "
    "comm cp cpp"
    " csplit cut dash date dd df diff dir dirname du echo egrep env expand expr factor false fgrep find "
    "flock fmt fold"
    " free g++ gcc getconf getent getopt gfortran grep groups gunzip gzip head hostname id install join kill "
    "ld ldd ln"
    " locale ls lscpu make md5sum mkdir mkfifo mktemp module mpic++ mpicc mpicxx mpiexec mpif77 mpif90 "
    "mpifort mpirun mv"
    " nice nl nohup nproc numfmt od paste pgrep pkill printenv printf ps pwd readlink realpath rev rm rmdir "
    "sacct sbatch"
    " scancel scontrol sed seq setsid sh sha1sum sha256sum sha512sum shuf sinfo sleep sort split squeue srun "
    "stat stdbuf"
    " sync tac tail tar taskset tee test timeout touch tr true truncate tsort tty uname unexpand uniq uptime "
    "wait"
    " warmgrid wc which whoami xargs yes zcat ";

// Each prints a path on each line. "=" starts that of the real interpreter, and "?" those of editable
// installs.
constexpr const char* python_question = R"(import sys
del sys.path[0]
import glob, os, site
print("=" + sys.executable)
for path in map(os.path.abspath, [*sys.path, *getattr(site, "getsitepackages", list)()]):
    pattern = glob.escape(path)
    if path.endswith(("-packages", "lib-dynload", ".zip")) or os.path.isfile(path + "/os.py"):
        print(path)
    elif glob.glob(pattern + "/*.dist-info"):
        print("?" + path)
    else:
        for module in glob.glob(pattern + "/*.py") + [os.path.dirname(file) for file in glob.glob(pattern + "/*/__init__.py")]:
            print("?" + module)
for name, finder in list(sys.modules.items()):
    for path in getattr(finder, "MAPPING", {}).values() if name.startswith("__editable__") else ():
        print("?" + (path if os.path.isdir(path) else path + ".py"))
)";
const Words r_question{"--no-init-file", "--no-echo", "-e",
                       R"(writeLines(c(R.home(),R.home("share"),.libPaths())))"};
const Words perl_question{"-e", R"(print "$_\n" for @INC)"};
const Words ruby_question{"-e", "puts $LOAD_PATH, Gem.path"};

// Without its version.
std::string family_of(std::string_view name) {
  return std::string(name.substr(0, name.find_first_of("0123456789.")));
}

bool has(const fs::path& folder, const char* name) { return ::access((folder / name).c_str(), F_OK) == 0; }

}  // namespace

bool is_interpreter_name(std::string_view name) {
  const std::string family = family_of(name);
  return name.find_first_not_of("0123456789.t", family.size()) == std::string_view::npos &&
         std::set<std::string>{"python", "pypy", "Rscript", "java", "julia", "perl", "ruby"}.contains(family);
}

fs::path prefix_of(const fs::path& file) {
  constexpr int deepest = 4;  // lib/jvm/bin/java
  fs::path prefix = file.parent_path();
  for (int depth = 0; depth < deepest && prefix.has_relative_path(); ++depth, prefix = prefix.parent_path()) {
    const std::string first = *file.lexically_relative(prefix).begin();
    if ((has(prefix, "conda-meta") || has(prefix, "pyvenv.cfg")) &&
        std::set<std::string>{"bin", "condabin", "etc", "lib", "libexec", "sbin", "share"}.contains(first))
      return prefix;
  }
  return {};
}

fs::path conda_prefix_named(const std::string& name) {
  if (name.starts_with('/')) return has(name, "conda-meta") ? name : "";
  const char* home = std::getenv("HOME");
  std::ifstream known(fs::path(home != nullptr ? home : "/") / ".conda/environments.txt");
  for (std::string line; std::getline(known, line);) {
    if (line.ends_with("/envs/" + name) && has(line, "conda-meta")) return line;
  }
  return {};
}

bool is_basic_tool(const fs::path& program) {
  const std::string name = program.filename();
  return is_system_path(program.string()) &&
         basic_tools.find(' ' + name.substr(0, name.starts_with("mpi") ? name.find('.') : name.size()) +
                          ' ') != std::string_view::npos;
}

// A venv may have been made in a project's own folder, so only its known parts go. conda-meta has the
// addresses of channels, with their tokens.
void InstalledPrograms::add_prefix(const fs::path& prefix) {
  if (!seen_.insert(prefix).second) return;
  for (const char* part : {"conda-meta", "envs", "pkgs", "pip.conf", "share/doc", "share/gtk-doc",
                           "share/info", "share/man", "man"})
    files_.leave_out(prefix / part);
  files_.add_to_search_path(prefix / "bin");
  names_.insert(prefix);
  if (has(prefix, "conda-meta")) {
    files_.add(prefix);
    return files_.add_empty_folder(prefix / "conda-meta");
  }
  for (const char* part : {"pyvenv.cfg", "bin", "etc", "include", "lib", "lib64", "libexec", "share"})
    files_.add(prefix / part);
  if (has(prefix, "bin/python")) add(prefix / "bin/python");
}

void InstalledPrograms::add_python(const fs::path& interpreter, const std::vector<std::string>& folders) {
  seen_.insert(interpreter);
  std::error_code unknown;
  for (const fs::path& file : {interpreter, fs::canonical(interpreter, unknown)}) {
    if (const fs::path prefix = prefix_of(file); !prefix.empty()) {
      seen_.insert(prefix / "bin/python");
      add_prefix(prefix);
    }
  }
  files_.add(interpreter);
  files_.add_to_search_path(interpreter.parent_path());
  for (const std::string& folder : folders) {
    if (!is_system_path(folder) || folder.ends_with(".zip")) {
      files_.add(folder);
      continue;
    }
    fs::exists(folder, unknown) ? files_.add(folder) : files_.add_empty_folder(folder);
    // Distributions keep these packages' data apart from their code.
    if (has(folder, "matplotlib")) files_.add("/usr/share/matplotlib");
    if (has(folder, "matplotlib")) files_.add("/etc/matplotlibrc");
    if (has(folder, "zoneinfo")) files_.add("/usr/share/zoneinfo");
  }
}

void InstalledPrograms::add_answers(const fs::path& program, const Words& arguments) {
  Words words{program};
  words.insert(words.end(), arguments.begin(), arguments.end());
  const Fd nothing = open_file("/dev/null", O_RDWR);
  fs::path python;
  Words folders;
  for (const std::string& line :
       split(output_of({.words = words, .descriptors = {{0, nothing.get()}, {2, nothing.get()}}}), '\n')) {
    const std::string path = line.substr(std::min(line.find('/'), line.size()));
    const auto holds_it = [&](const std::string& folder) { return is_within(path, folder); };
    if (line.starts_with("=/")) python = path;
    if (line.starts_with('/')) folders.push_back(path);
    if (!line.starts_with("?/") || std::ranges::any_of(job_folders_, holds_it)) continue;
    const std::set<fs::path> ignored = ignored_in_project(path);
    if (ignored.contains(path)) continue;
    for (const fs::path& kept_back : ignored) files_.leave_out(kept_back);
    folders.push_back(path);
    names_.insert(path);
  }
  if (folders.empty())
    fail_input("{} does not say where its packages are; check that it runs here",
               printable(program.string()));
  if (python.empty())
    return void(std::ranges::for_each(folders, [&](const std::string& folder) { files_.add(folder); }));
  add_python(python, folders);
  // A shim, such as pyenv's, would need the rest of its tool.
  if (std::error_code unknown; !fs::equivalent(program, python, unknown) && !fs::is_symlink(program, unknown))
    files_.add_alias(program, python);
}

void InstalledPrograms::add(const fs::path& program) {
  if (is_basic_tool(program) || !seen_.insert(program).second) return;
  const fs::path prefix = prefix_of(program);
  prefix.empty() ? void(names_.insert(program.filename())) : add_prefix(prefix);
  files_.add(program);
  files_.add_to_search_path(program.parent_path());
  const std::string name = program.filename();
  const std::string family = is_interpreter_name(name) ? family_of(name) : name;
  std::error_code unknown;
  const fs::path home = fs::canonical(program, unknown).parent_path().parent_path();
  if (family == "python" || family == "pypy") return add_answers(program, {"-c", python_question});
  if (family == "Rscript" || family == "R") return add_answers(program, r_question);
  if (family == "perl") return add_answers(program, perl_question);
  if (family == "ruby") return add_answers(program, ruby_question);
  if (has(home, "lib/jvm.cfg") || has(home, "lib/amd64/jvm.cfg") ||
      (has(home, "share/julia") && family == "julia" && !is_system_path(home.string())))
    return files_.add(home);
  add_interpreters_of(program);
  for (const char* folder : {"lib", "libexec", "share"}) {
    if (is_system_path(home.string())) files_.add(home / folder / name);
  }
}

void InstalledPrograms::add_interpreters_of(const fs::path& script) {
  std::string text(64 * KiB, '\0');
  text.resize(std::ifstream(script, std::ios::binary).read(text.data(), std::ssize(text)).gcount());
  if (!text.starts_with("#!")) return;
  std::ranges::replace_if(
      text, [](char c) { return std::string_view("\r\t\"'`;|&(){}=").find(c) != std::string_view::npos; },
      ' ');
  std::istringstream lines(text.substr(2));
  bool is_shell = false;
  for (std::string line; std::getline(lines >> std::ws, line);) {
    const bool is_first = !is_shell;
    std::istringstream words(line);
    for (std::string word; words >> word && !word.starts_with('#');) {
      const std::string name = fs::path(word).filename();
      is_shell |= is_first && name.ends_with("sh");
      const auto found = (is_first || is_interpreter_name(name)) && (word == name || word.starts_with('/'))
                             ? find_program(word)
                             : std::nullopt;
      if (found) add(fs::absolute(*found).lexically_normal());
    }
    if (!is_shell) return;
  }
}

void InstalledPrograms::add_open_mpi() {
  const auto is_mpi4py = [](const auto& entry) { return entry.first.ends_with("/mpi4py"); };
  if (std::ranges::none_of(files_.entries(), is_mpi4py) || !has("/usr/bin", "mpirun.openmpi")) return;
  for (const char* path : {"/usr/bin/mpirun.openmpi", "/usr/bin/orted"}) files_.add(path);
  add_open_mpi(c_library_folder() / "libmpi.so.40");
}

void InstalledPrograms::add_open_mpi(const fs::path& library) {
  std::error_code unknown;
  const fs::path folder = fs::canonical(library, unknown).parent_path();
  if (unknown) return;
  names_.insert("Open MPI");
  if (const fs::path prefix = prefix_of(folder / "libmpi.so"); !prefix.empty()) return add_prefix(prefix);
  const fs::path share = is_system_path(folder.string()) ? "/usr/share" : folder.parent_path() / "share";
  const bool is_debians = has(folder, "openmpi/lib");
  for (const fs::path& path :
       {folder / (is_debians ? "openmpi/lib" : "openmpi"), folder / "pmix", folder / "pmix2/lib",
        folder / "pmix2/share", share / "openmpi", share / "pmix"})
    files_.add(path);
}

}  // namespace warmgrid::shipping
