#include "console/batch/options.hpp"

#include "protocol/text.hpp"

namespace warmgrid::cli {

std::string Options::value(const std::string& name, const std::string& otherwise) const {
  const auto last = std::ranges::find(flags_.rbegin(), flags_.rend(), name, &jobs::Flag::name);
  return last == flags_.rend() ? otherwise : last->value;
}

Words Options::list(const std::string& name) const {
  Words items;
  for (const jobs::Flag& flag : flags_) {
    if (flag.name == name) std::ranges::copy(split(flag.value, ','), std::back_inserter(items));
  }
  return items;
}

bool is_among(const std::string& value, const Words& list) {
  return list.empty() || std::ranges::count(list, value) > 0;
}

}  // namespace warmgrid::cli
