// Prints a context's rails, registration caches and settings.
#include "info.h"

#include <fmt/core.h>
#include <polyrail/context.h>

#include <string>
#include <vector>

#include "json.h"
#include "table.h"
#include "text.h"

namespace polyrail::cli {
namespace {

std::string rail_table(const Context& context, bool available) {
  std::vector<Row> rows;
  for (const RailInfo& rail : context.rails()) {
    if (rail.available == available) rows.push_back({rail.name, rail.detail});
  }
  if (rows.empty()) rows.push_back({"none"});
  return format_table(rows);
}

std::string cache_table(const Context& context) {
  std::vector<Row> rows;
  for (const CacheInfo& cache : context.caches()) {
    rows.push_back({cache.name, cache.enabled ? "on" : "off", cache.detail});
  }
  if (rows.empty()) rows.push_back({"none: no mechanism here pins memory"});
  return format_table(rows);
}

std::string settings_table(const Context& context) {
  std::vector<Row> rows;
  for (const SettingInfo& setting : context.settings()) {
    rows.push_back({setting.name, setting.value, setting.source, setting.description});
  }
  return format_table(rows);
}

}  // namespace

void run_info(bool json) {
  const Context context;
  if (json) {
    print(json_line(context));
    return;
  }
  print(fmt::format(
      "polyrail {}\n\nRails found\n{}\nRails absent\n{}\nRegistration caches\n{}\nSettings\n{}",
      version(), rail_table(context, true), rail_table(context, false), cache_table(context),
      settings_table(context)));
}

}  // namespace polyrail::cli
