// The table of settings, and the order in which their sources count.
#include "base/settings.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include <algorithm>
#include <optional>
#include <string_view>

#include "base/setting_types.h"
#include "base/words.h"

namespace polyrail {
namespace {

constexpr std::string_view prefix = "POLYRAIL_";

template <typename Type, typename InCode, typename Value>
struct Setting {
  std::string_view name;
  Type type;
  std::optional<InCode> Config::* in_code;
  Value Settings::* in_effect;
  std::string_view description;
};

template <typename Type, typename InCode, typename Value>
Setting(const char*, Type, std::optional<InCode> Config::*, Value Settings::*, const char*)
    -> Setting<Type, InCode, Value>;

// The defaults are the initial values of Settings.
void for_each_setting(const auto& visit) {
  using namespace std::chrono_literals;
  using namespace setting_types;

  visit(Setting{"POLYRAIL_RAILS", Rails{}, &Config::rails, &Settings::rails,
                "Which rails may carry messages"});
  visit(Setting{
      "POLYRAIL_LOG",
      Choice<LogLevel, 5>{{Spellings{"off", "none", "no", "false", "0"}, Spellings{"error"},
                           Spellings{"warn", "warning"}, Spellings{"info"}, Spellings{"debug"}}},
      &Config::log, &Settings::log, "How much goes to stderr"});
  visit(Setting{"POLYRAIL_PEER_TIMEOUT", Duration{100ms, 24h}, &Config::peer_timeout,
                &Settings::peer_timeout,
                "How long a peer may be out of reach before its operations fail"});
  visit(Setting{"POLYRAIL_SPIN", Duration{0ns, 1h}, &Config::spin, &Settings::spin,
                "How long a blocking wait polls before it sleeps"});
  visit(Setting{"POLYRAIL_EAGER_CREDIT", Size{64U << 10U, 1U << 30U}, &Config::eager_credit,
                &Settings::eager_credit,
                "Bytes of unmatched messages that one peer may store here"});
  visit(Setting{
      "POLYRAIL_FETCH_UNMATCHED", Size{0, 1U << 30U}, &Config::fetch_unmatched,
      &Settings::fetch_unmatched,
      "The largest unmatched message that is stored here to free a blocked sender; 0 is none"});
  visit(Setting{"POLYRAIL_SHM_COPY",
                Choice<ShmCopy, 4>{{Spellings{"auto", "automatic"}, Spellings{"attach"},
                                    Spellings{"bounce"}, Spellings{"knem"}}},
                &Config::shm_copy, &Settings::shm_copy, "How large transfers cross shared memory"});
  visit(Setting{"POLYRAIL_SHM_PTRACER", on_or_off, &Config::shm_ptracer, &Settings::shm_ptracer,
                "Where Yama forbids cross-memory attach, allow it to the parent process and its "
                "descendants"});

  visit(Setting{"POLYRAIL_STRICT", on_or_off, &Config::strict, &Settings::strict,
                "Fail a transfer instead of falling back, when a faster path is refused"});
  visit(Setting{
      "POLYRAIL_CACHE",
      Choice<CacheMode, 3>{{on_or_off.values[0], on_or_off.values[1], Spellings{"try", "attempt"}}},
      &Config::cache, &Settings::cache,
      "Whether pinned memory stays pinned for its next use; on fails where it cannot"});
  visit(Setting{"POLYRAIL_CACHE_ALIGNMENT", PowerOfTwo{{4U << 10U, 1U << 30U}},
                &Config::cache_alignment, &Settings::cache_alignment,
                "Cached registrations are widened to multiples of this, or of the page size if "
                "that is larger"});
  visit(Setting{"POLYRAIL_CACHE_ENTRIES", Count{0, 1U << 30U}, &Config::cache_entries,
                &Settings::cache_entries,
                "The most registrations in one cache; 0 is 90% of the device's limit"});
  visit(Setting{
      "POLYRAIL_CACHE_BYTES", Size{0, std::uint64_t{1} << 50U}, &Config::cache_bytes,
      &Settings::cache_bytes,
      "The most bytes in one cache; 0 is 90% of the device's limit, and of that on locked memory"});

  visit(Setting{"POLYRAIL_REPORT", on_or_off, &Config::report, &Settings::report,
                "Each endpoint prints its traffic per rail to stderr when it closes"});
  visit(Setting{"POLYRAIL_CUDA_HANDLES", Count{0, 1U << 20U}, &Config::cuda_handles,
                &Settings::cuda_handles,
                "The most allocations of peers' GPU memory that stay mapped; with 0, each is "
                "closed when its transfer ends"});
  visit(Setting{"POLYRAIL_CUDA_STAGING", Size{8U << 20U, std::uint64_t{16} << 30U},
                &Config::cuda_staging, &Settings::cuda_staging,
                "The most host memory that is pinned to stage GPU memory"});

  visit(Setting{"POLYRAIL_RDMA", on_or_off, &Config::rdma, &Settings::rdma,
                "Whether RDMA devices move large payloads straight between the two buffers"});
  visit(Setting{"POLYRAIL_VERBS_DEVICE_MEMORY", Size{0, 1U << 20U}, &Config::verbs_device_memory,
                &Settings::verbs_device_memory,
                "The size of an endpoint's send ring in each NIC's own memory; 0 is none"});
  visit(Setting{"POLYRAIL_VERBS_TRAFFIC_CLASS", Count{0, 255}, &Config::verbs_traffic_class,
                &Settings::verbs_traffic_class, "The traffic class byte of RoCE packets"});
  visit(Setting{"POLYRAIL_SHM_DIRECTORY", Directory{}, &Config::shm_directory,
                &Settings::shm_directory,
                "Where peers in other network namespaces of this host meet for shm"});
}

struct Variable {
  std::string_view name;
  std::string_view value;
};

// The prefix is matched in any case, so that a name typed in lower case gets its warning.
std::vector<Variable> our_variables(const char* const* environment) {
  std::vector<Variable> variables;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const std::size_t equals = entry.find('=');
    if (equals == std::string_view::npos ||
        words::lower_case(entry.substr(0, prefix.size())) != words::lower_case(prefix)) {
      continue;
    }
    const std::string_view value = words::trimmed(entry.substr(equals + 1));
    if (!value.empty()) variables.push_back({entry.substr(0, equals), value});
  }
  return variables;
}

struct Given {
  std::string text;
  std::string_view source;
};

// A value from code becomes text too, so that one parser checks both sources.
std::optional<Given> find_value(const auto& setting, const Config& config,
                                const std::vector<Variable>& variables) {
  if (config.*setting.in_code) {
    const std::string text = setting.type.format(*(config.*setting.in_code));
    if (!words::trimmed(text).empty()) return Given{text, "code"};
  }
  const auto variable = std::ranges::find(variables, setting.name, &Variable::name);
  if (variable == variables.end()) return std::nullopt;
  return Given{std::string(variable->value), "environment"};
}

auto parse_value(const auto& setting, const Given& given) {
  try {
    return setting.type.parse(given.text);
  } catch (const Error& reason) {
    throw Error(Status::invalid_argument,
                fmt::format("{}={}{}: {}. Allowed: {}", setting.name, words::quoted(given.text),
                            given.source == "code" ? " (set in code)" : "", reason.what(),
                            setting.type.allowed()));
  }
}

std::vector<std::string> warn_of_unknown_names(const std::vector<Variable>& variables) {
  std::vector<std::string_view> suffixes;
  for_each_setting(
      [&](const auto& setting) { suffixes.push_back(setting.name.substr(prefix.size())); });

  std::vector<std::string> warnings;
  for (const Variable& variable : variables) {
    const std::string_view suffix = variable.name.substr(prefix.size());
    if (variable.name.starts_with(prefix) && std::ranges::count(suffixes, suffix) != 0) continue;
    warnings.push_back(fmt::format("{} is not a setting, and is ignored. Did you mean {}{}?",
                                   words::quoted(variable.name), prefix,
                                   words::nearest(suffix, suffixes)));
  }
  return warnings;
}

}  // namespace

LoadedSettings load_settings(const Config& config, const char* const* environment) {
  const std::vector<Variable> variables = our_variables(environment);

  LoadedSettings loaded;
  for_each_setting([&](const auto& setting) {
    auto& value = loaded.values.*setting.in_effect;
    const std::optional<Given> given = find_value(setting, config, variables);
    if (given) value = parse_value(setting, *given);
    loaded.described.push_back({.name = std::string(setting.name),
                                .value = setting.type.format(value),
                                .source = std::string(given ? given->source : "default"),
                                .description = std::string(setting.description)});
  });
  loaded.warnings = warn_of_unknown_names(variables);
  return loaded;
}

std::vector<SettingReference> settings_reference() {
  const Settings defaults;
  std::vector<SettingReference> rows;
  for_each_setting([&](const auto& setting) {
    rows.push_back({.name = std::string(setting.name),
                    .default_value = setting.type.format(defaults.*setting.in_effect),
                    .allowed = setting.type.allowed(),
                    .description = std::string(setting.description)});
  });
  return rows;
}

}  // namespace polyrail
