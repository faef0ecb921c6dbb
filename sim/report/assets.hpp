// The files that a report is made of, which the build puts into the program.
#pragma once

#include <string_view>

namespace warmgrid::sim::assets {

extern const std::string_view page;
extern const std::string_view script;
extern const std::string_view chart_library;

}  // namespace warmgrid::sim::assets
