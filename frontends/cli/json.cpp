// The only file that includes nlohmann-json, which is slow to compile.
#include "json.h"

#include <chrono>
#include <nlohmann/json.hpp>

namespace polyrail::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string line(const Json& object) {
  // Interface names and environment values need not be UTF-8.
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

double seconds(std::chrono::duration<double> time) { return time.count(); }
double milliseconds(std::chrono::duration<double, std::milli> time) { return time.count(); }

Json list_of(const std::vector<RailUse>& rails) {
  Json list = Json::array();
  for (const RailUse& rail : rails) {
    list.push_back({{"name", rail.name}, {"bytes", rail.bytes}, {"state", name_of(rail.state)}});
  }
  return list;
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
  object["longest_stall_ms"] = milliseconds(result.timing.longest_stall);
  object["rails"] = list_of(result.rails);
  return line(object);
}

std::string json_line(const Sample& sample) {
  return line({{"size", sample.size},
               {"time_s", seconds(sample.elapsed)},
               {"clock_s", seconds(sample.time.time_since_epoch())},
               {"bytes_delivered", sample.bytes_delivered},
               {"longest_stall_ms", milliseconds(sample.longest_stall)},
               {"rails", list_of(sample.rails)}});
}

}  // namespace polyrail::cli
