// The only file that includes nlohmann-json, which is slow to compile.
#include "json.h"

#include <nlohmann/json.hpp>

namespace polyrail::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string line(const Json& object) {
  // Interface names and environment values need not be UTF-8.
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

std::string json_line(const Context& context) {
  Json rails = Json::array();
  for (const RailInfo& rail : context.rails()) {
    rails.push_back({{"name", rail.name}, {"available", rail.available}, {"detail", rail.detail}});
  }
  Json settings = Json::array();
  for (const SettingInfo& setting : context.settings()) {
    settings.push_back({{"name", setting.name},
                        {"value", setting.value},
                        {"source", setting.source},
                        {"description", setting.description}});
  }
  Json caches = Json::array();
  for (const CacheInfo& cache : context.caches()) {
    caches.push_back({{"name", cache.name}, {"enabled", cache.enabled}, {"detail", cache.detail}});
  }
  return line(
      {{"version", version()}, {"rails", rails}, {"settings", settings}, {"caches", caches}});
}

std::string json_line(const Result& result) {
  Json object{{"test", name_of(result.test)}, {"size", result.size}};
  if (result.test == Test::latency) object["latency_ns"] = result.nanoseconds_per_message();
  object["messages_per_s"] = result.messages_per_second();
  object["bytes_per_s"] = result.bytes_per_second();
  object["verified"] = result.verified;
  object["longest_stall_ms"] = static_cast<double>(result.timing.longest_stall.count()) / 1e6;
  object["rails"] = Json::array();
  for (const RailUse& rail : result.rails) {
    object["rails"].push_back(
        {{"name", rail.name}, {"bytes", rail.bytes}, {"state", rail.up ? "up" : "idle"}});
  }
  return line(object);
}

}  // namespace polyrail::cli
