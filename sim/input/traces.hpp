// Reads recorded availability: Failure Trace Archive event tables, .avt files, and CSV of joins and leaves.
#pragma once

#include <filesystem>

#include "sim/scenario.hpp"

namespace warmgrid::sim {

struct Recording {
  Trace trace;  // hosts in the order of their first mention, and times from the first event
  Duration length{};
};

// The format is told by the content. Throws an input Error that names the line.
Recording read_trace(const std::filesystem::path& file);

}  // namespace warmgrid::sim
