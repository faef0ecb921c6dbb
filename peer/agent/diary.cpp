#include "peer/agent/diary.hpp"

#include <nlohmann/json.hpp>

#include "protocol/errors.hpp"
#include "protocol/files.hpp"

namespace warmgrid::peer {
namespace {

constexpr int diary_format = 1;

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Contribution, tasks, cpu_seconds, bytes_received, bytes_sent)

nlohmann::ordered_json contribution_json(const Contribution& given, std::int64_t since) {
  nlohmann::json json = given;
  json["since"] = since;
  return json;
}

Diary::Diary(const std::filesystem::path& folder) : file(folder / "state.json"), since(std::time(nullptr)) {
  int format = 0;
  try {
    const auto json = nlohmann::json::parse(read_file(file, 65'536));
    format = json.at("format");
    paused_until = json.at("paused_until");
    contribution = json.at("contribution");
    since = json.at("since");
    refusal = json.at("refusal");
    disk_share = json.at("disk_share");
  } catch (const std::exception&) {
    contribution = {};
  }
  if (format > diary_format) fail("{} is from a newer warmgrid; upgrade this one", file.string());
}

void Diary::save() const {
  const nlohmann::json json{{"format", diary_format},       {"since", since},
                            {"paused_until", paused_until}, {"contribution", contribution},
                            {"refusal", refusal},           {"disk_share", disk_share}};
  replace_file(file, json.dump(2, ' ', true, nlohmann::json::error_handler_t::replace) + '\n');
}

}  // namespace warmgrid::peer
