#include "client/shipping/program_libraries.hpp"

#include <fcntl.h>
#include <gelf.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <sstream>

#include <charconv>
#include "base/errors.hpp"
#include "base/os/process.hpp"
#include "base/text.hpp"
#include "protocol/host/platform.hpp"

namespace warmgrid::shipping {
namespace {

bool is_part_of_glibc(const std::string& name) {
  const auto stems = {"libc.so",      "libm.so",   "libdl.so",   "libpthread.so", "librt.so", "libutil.so",
                      "libresolv.so", "libanl.so", "libmvec.so", "libnsl.so.1",   "ld-linux"};
  return std::ranges::any_of(stems, [&](const char* stem) { return name.starts_with(stem); });
}

class ElfFile {
 public:
  explicit ElfFile(const std::filesystem::path& path) : file_(open_file(path, O_RDONLY)) {
    ::elf_version(EV_CURRENT);
    elf_.reset(::elf_begin(file_.get(), ELF_C_READ_MMAP, nullptr));
  }

  // Empty if it is not ELF.
  [[nodiscard]] std::optional<GElf_Ehdr> header() const {
    GElf_Ehdr header;
    return elf_ && ::gelf_getehdr(elf_.get(), &header) != nullptr ? std::optional(header) : std::nullopt;
  }

  [[nodiscard]] std::string interpreter() const {
    GElf_Phdr segment;
    for (int i = 0; ::gelf_getphdr(elf_.get(), i, &segment) != nullptr; ++i) {
      const Elf_Data* text =
          segment.p_type != PT_INTERP
              ? nullptr
              : ::elf_getdata_rawchunk(elf_.get(), static_cast<std::int64_t>(segment.p_offset),
                                       segment.p_filesz, ELF_T_BYTE);
      if (text != nullptr && text->d_size > 0)
        return {static_cast<const char*>(text->d_buf), text->d_size - 1};
    }
    return {};
  }

  // The names of the versions that it needs are among its dynamic strings.
  [[nodiscard]] std::uint32_t glibc() const {
    constexpr std::string_view mark = "GLIBC_2.";
    std::uint32_t newest = 0;
    GElf_Shdr header;
    for (Elf_Scn* section = nullptr; (section = ::elf_nextscn(elf_.get(), section)) != nullptr;) {
      if (::gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_GNU_verneed) continue;
      const Elf_Data* data = ::elf_getdata(::elf_getscn(elf_.get(), header.sh_link), nullptr);
      if (data == nullptr) continue;
      const std::string_view names(static_cast<const char*>(data->d_buf), data->d_size);
      for (std::size_t at = 0; (at = names.find(mark, at)) != std::string_view::npos;) {
        std::uint32_t minor = 0;
        at += mark.size();
        std::from_chars(names.data() + at, names.data() + names.size(), minor);
        newest = std::max(newest, minor);
      }
    }
    return newest;
  }

  [[nodiscard]] std::vector<std::string> mpi_calls() const {
    std::vector<std::string> names;
    GElf_Shdr header;
    for (Elf_Scn* section = nullptr; (section = ::elf_nextscn(elf_.get(), section)) != nullptr;) {
      if (::gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_DYNSYM) continue;
      GElf_Sym symbol;
      for (int i = 0; ::gelf_getsym(::elf_getdata(section, nullptr), i, &symbol) != nullptr; ++i) {
        const char* name = ::elf_strptr(elf_.get(), header.sh_link, symbol.st_name);
        if (symbol.st_shndx == SHN_UNDEF && name != nullptr && ::strncasecmp(name, "MPI_", 4) == 0)
          names.emplace_back(name);
      }
    }
    return names;
  }

  // Equal for files in one folder for which the loader finds the same libraries.
  [[nodiscard]] std::string needs() const {
    std::string names;
    GElf_Shdr header;
    for (Elf_Scn* section = nullptr; (section = ::elf_nextscn(elf_.get(), section)) != nullptr;) {
      if (::gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_DYNAMIC) continue;
      Elf_Data* data = ::elf_getdata(section, nullptr);
      GElf_Dyn entry;
      for (int i = 0; ::gelf_getdyn(data, i, &entry) != nullptr; ++i) {
        const bool is_name = entry.d_tag == DT_NEEDED || entry.d_tag == DT_RPATH || entry.d_tag == DT_RUNPATH;
        if (const char* name = is_name ? ::elf_strptr(elf_.get(), header.sh_link, entry.d_un.d_val) : nullptr)
          names += fmt::format("{} {}\n", entry.d_tag, name);
      }
    }
    return names;
  }

 private:
  Fd file_;
  std::unique_ptr<Elf, decltype(&elf_end)> elf_{nullptr, elf_end};
};

}  // namespace

std::filesystem::path c_library_folder() {
  return std::filesystem::canonical(ElfFile("/proc/self/exe").interpreter()).parent_path();
}

std::vector<std::filesystem::path> c_library_files() {
  std::vector<std::filesystem::path> files{ElfFile("/proc/self/exe").interpreter(), "/etc/ld.so.cache",
                                           "/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8"};
  const std::filesystem::path folder = c_library_folder();
  for (const char* name : {"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1",
                           "libutil.so.1", "libresolv.so.2", "libanl.so.1", "libmvec.so.1", "libnsl.so.1",
                           "libnss_dns.so.2", "libnss_files.so.2", "libgcc_s.so.1"})
    files.push_back(folder / name);
  return files;
}

// A shell starts the loaders, since a process that holds much memory is slow to start anything.
std::set<std::string> libraries_loaded_with(const std::vector<std::string>& files) {
  constexpr std::size_t files_per_shell = 32;
  const ElfFile self("/proc/self/exe");
  std::set<std::string> libraries;
  std::set<std::string> seen;
  std::vector<Words> commands;
  for (const std::string& file : files) {
    if (::access(file.c_str(), R_OK) != 0) continue;
    const ElfFile elf(file);
    if (!elf.header() || elf.header()->e_machine != self.header()->e_machine) continue;
    if (const std::string loader = elf.interpreter(); !loader.empty()) libraries.insert(loader.c_str());
    const std::string needs = elf.needs();
    if (needs.empty() ||
        !seen.insert(needs + (needs.find('$') != std::string::npos ? file.substr(0, file.rfind('/')) : ""))
             .second)
      continue;
    if (commands.empty() || commands.back().size() > files_per_shell)
      commands.push_back({"/bin/sh", "-c",
                          R"(for file; do LD_TRACE_LOADED_OBJECTS=1 "$0" "$file" 2>/dev/null; done)",
                          self.interpreter()});
    commands.back().push_back(file);
  }
  for (const Words& words : commands) {
    std::istringstream lines(output_of({.words = words, .variables = {"LD_PRELOAD"}}));
    for (std::string line; std::getline(lines, line);) {
      const std::size_t start = line.starts_with("\t/") ? 1 : line.find(" => /") + std::strlen(" => ");
      if (start < line.size() && line[start] == '/')
        libraries.insert(line.substr(start, line.rfind(" (0x") - start));
    }
  }
  return libraries;
}

std::set<std::string> Program::found_unaided(const std::filesystem::path& file, const Program& program) {
  const std::string listing =
      output_of({.words = {ElfFile("/proc/self/exe").interpreter(), "--inhibit-cache",
                           std::filesystem::canonical(file)},
                 .variables = {"LD_TRACE_LOADED_OBJECTS=1", "LD_PRELOAD", "LD_LIBRARY_PATH"}});
  std::set<std::string> names;
  for (const auto& [name, path] : program.libraries) {
    if (listing.find(fmt::format("\t{} => {} (", name, path.string())) != std::string::npos)
      names.insert(name);
  }
  return names;
}

std::optional<Program> Program::inspect(const std::filesystem::path& file) {
  const ElfFile elf(file);
  const ElfFile self("/proc/self/exe");
  const auto header = elf.header();
  if (!header || (header->e_type != ET_EXEC && header->e_type != ET_DYN)) return std::nullopt;
  if (header->e_machine != self.header()->e_machine)
    fail_input("{} is for another processor than this machine's {}; submit it from one of its kind",
               printable(file.string()), this_platform().processor());
  Program program{.is_static = elf.interpreter().empty(), .mpi_calls = elf.mpi_calls(), .glibc = elf.glibc()};
  if (program.is_static) return program;

  // Our own loader lists them, so that nothing of the program runs.
  std::istringstream lines(output_of({.words = {self.interpreter(), std::filesystem::canonical(file)},
                                      .variables = {"LD_TRACE_LOADED_OBJECTS=1", "LD_PRELOAD"}}));
  for (std::string name, rest; lines >> name && std::getline(lines, rest);) {
    if (is_part_of_glibc(std::filesystem::path(name).filename())) continue;
    if (!rest.starts_with(" => ") && name.find('/') != std::string::npos)
      program.fixed_libraries.emplace_back(name);
    if (!rest.starts_with(" => ")) continue;
    if (rest == " => not found")
      fail_input("{} needs {}, which is not found here; install it, or set LD_LIBRARY_PATH",
                 printable(file.string()), printable(name));
    const std::filesystem::path path = rest.substr(4, rest.rfind(" (0x") - 4);
    program.libraries[name] = path;
    program.glibc = std::max(program.glibc, ElfFile(path).glibc());
    if (name == "libmpich.so.12" || name == "libmpi.so.12") program.mpi = Mpi::mpich;
    if (name == "libmpi.so.40") program.mpi = Mpi::open_mpi;
  }
  return program;
}

}  // namespace warmgrid::shipping
