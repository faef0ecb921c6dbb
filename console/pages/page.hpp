// Puts a self-contained web page together from parts that the build has put into the program.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace warmgrid::pages {

struct Page {
  std::string_view title;
  std::string_view body;
  std::string_view script;  // it finds `data`, the chart library and shared.js in place
  bool talks_to_its_server = false;
};

std::string render(const Page& page, const nlohmann::ordered_json& data);

}  // namespace warmgrid::pages
