// What a compiled program needs in order to run on another PC.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace warmgrid::shipping {

struct Program {
  enum class Mpi { none, mpich, open_mpi };

  // Empty if the file is no ELF program. Throws if a library of it cannot be found here.
  static std::optional<Program> inspect(const std::filesystem::path& file);

  // The names of those of its `libraries` that it finds by its own RUNPATH or RPATH, or else in the system's
  // folders.
  static std::set<std::string> found_unaided(const std::filesystem::path& file, const Program& program);

  bool is_static = false;
  Mpi mpi = Mpi::none;
  std::vector<std::string> mpi_calls;                      // its own, and not those of its libraries
  std::map<std::string, std::filesystem::path> libraries;  // by the name that it asks for; none of glibc's
  std::vector<std::filesystem::path> fixed_libraries;      // which it asks for by their paths
  std::uint32_t glibc = 0;                                 // the minor version that it and they need
};

// The paths of all that the loader would load with any of the files, the C library included. Files that are
// no programs or libraries, and libraries that are not found, are passed over.
std::set<std::string> libraries_loaded_with(const std::vector<std::string>& files);

std::filesystem::path c_library_folder();
// What must be of one version with this PC's C library, though no program may name it.
std::vector<std::filesystem::path> c_library_files();

}  // namespace warmgrid::shipping
