// Where settings come from, what a mistake in one is told, and that the docs keep up.
#include "base/settings.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <polyrail/status.h>

#include <algorithm>
#include <fstream>

namespace polyrail {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

LoadedSettings load(const std::vector<std::string>& variables, const Config& config = {}) {
  std::vector<const char*> environment(variables.size() + 1);
  for (std::size_t i = 0; i < variables.size(); ++i) environment[i] = variables[i].c_str();
  return load_settings(config, environment.data());
}

std::string refusal(const std::vector<std::string>& variables, const Config& config = {}) {
  try {
    load(variables, config);
  } catch (const Error& error) {
    return fmt::format("{}: {}", to_string(error.status()), error.what());
  }
  return "accepted";
}

std::string refusal_in_code(const Config& config) { return refusal({}, config); }

std::string described(const LoadedSettings& loaded, std::string_view name) {
  for (const SettingInfo& setting : loaded.described) {
    if (setting.name == name) return setting.value + " from " + setting.source;
  }
  return "missing";
}

Config unusual_config() {
  return {.rails = "^tcp:Eth0",
          .log = LogLevel::debug,
          .peer_timeout = 1500ms,
          .spin = 0ns,
          .eager_credit = 65537,
          .shm_copy = ShmCopy::bounce,
          .shm_ptracer = true,
          .strict = true,
          .cache = CacheMode::on,
          .cache_alignment = 2U << 20U,
          .cache_entries = 2048,
          .cache_bytes = 3U << 20U,
          .fetch_unmatched = 1000};
}

void expect_unusual(const Settings& settings) {
  EXPECT_EQ(settings.rails.text(), "^tcp:Eth0");
  EXPECT_EQ(settings.log, LogLevel::debug);
  EXPECT_EQ(settings.peer_timeout, 1500ms);
  EXPECT_EQ(settings.spin, 0ns);
  EXPECT_EQ(settings.eager_credit, 65537U);
  EXPECT_EQ(settings.shm_copy, ShmCopy::bounce);
  EXPECT_TRUE(settings.shm_ptracer);
  EXPECT_TRUE(settings.strict);
  EXPECT_EQ(settings.cache, CacheMode::on);
  EXPECT_EQ(settings.cache_alignment, 2U << 20U);
  EXPECT_EQ(settings.cache_entries, 2048U);
  EXPECT_EQ(settings.cache_bytes, 3U << 20U);
  EXPECT_EQ(settings.fetch_unmatched, 1000U);
}

TEST(Settings, AreEachReadFromTheEnvironment) {
  const LoadedSettings loaded = load(
      {"POLYRAIL_RAILS=^ TCP:Eth0", "POLYRAIL_LOG=Debug\r", "POLYRAIL_PEER_TIMEOUT= 1.5 s",
       "POLYRAIL_SPIN=0", "POLYRAIL_EAGER_CREDIT=65537", "POLYRAIL_SHM_COPY=BOUNCE",
       "POLYRAIL_SHM_PTRACER=Yes", "POLYRAIL_STRICT=1", "POLYRAIL_CACHE=yes",
       "POLYRAIL_CACHE_ALIGNMENT=2M", "POLYRAIL_CACHE_ENTRIES=2048", "POLYRAIL_CACHE_BYTES=3 MiB",
       "POLYRAIL_FETCH_UNMATCHED=1000", "HOME=/", "POLYRAIL", "POLYRAILS=1"});
  expect_unusual(loaded.values);
  EXPECT_TRUE(loaded.warnings.empty());
}

TEST(Settings, AreEachReadFromCode) { expect_unusual(load({}, unusual_config()).values); }

TEST(Settings, AreDescribedInAFormThatTheVariablesAccept) {
  std::vector<std::string> variables;
  for (const SettingInfo& setting : load({}, unusual_config()).described) {
    variables.push_back(setting.name + "=" + setting.value);
  }
  expect_unusual(load(variables).values);
}

TEST(Settings, PreferCodeToTheEnvironmentToTheDefault) {
  const LoadedSettings loaded =
      load({"POLYRAIL_SPIN=1ms", "POLYRAIL_EAGER_CREDIT=64k"}, {.spin = 2ms});
  EXPECT_EQ(described(loaded, "POLYRAIL_SPIN"), "2 ms from code");
  EXPECT_EQ(described(loaded, "POLYRAIL_EAGER_CREDIT"), "64 KiB from environment");
  EXPECT_EQ(described(loaded, "POLYRAIL_PEER_TIMEOUT"), "10 s from default");
}

TEST(Settings, ThatAreEmptyAreUnset) {
  const LoadedSettings loaded =
      load({"POLYRAIL_SPIN=", "POLYRAIL_LOG= \r", "POLYRAIL_RAILS=shm"}, {.rails = ""});
  EXPECT_EQ(described(loaded, "POLYRAIL_SPIN"), "200 us from default");
  EXPECT_EQ(described(loaded, "POLYRAIL_LOG"), "warn from default");
  EXPECT_EQ(described(loaded, "POLYRAIL_RAILS"), "shm from environment");
}

TEST(Settings, SurviveAClearedEnvironment) {
  EXPECT_EQ(described(load_settings({}, nullptr), "POLYRAIL_RAILS"), "all from default");
}

TEST(Settings, TakeTheUsualWordsForOnAndOff) {
  for (const std::string word : {"on", "Yes", "y", "TRUE", "1"}) {
    EXPECT_TRUE(load({"POLYRAIL_SHM_PTRACER=" + word}).values.shm_ptracer) << word;
  }
  for (const std::string word : {"off", "NO", "n", "False", "0"}) {
    EXPECT_FALSE(load({"POLYRAIL_SHM_PTRACER=" + word}).values.shm_ptracer) << word;
  }
}

TEST(Settings, ThatAreBadNameTheVariableTheValueAndWhatIsAllowed) {
  EXPECT_EQ(refusal({"POLYRAIL_PEER_TIMEOUT=10"}),
            "invalid_argument: POLYRAIL_PEER_TIMEOUT=\"10\": give a unit, such as us, ms or s. "
            "Allowed: 100 ms to 24 h");
  EXPECT_EQ(refusal({"POLYRAIL_SHM_COPY=fast"}),
            "invalid_argument: POLYRAIL_SHM_COPY=\"fast\": there is no such value. "
            "Allowed: auto, attach, bounce or knem");
  EXPECT_THAT(refusal({"POLYRAIL_RAILS=udp"}), HasSubstr("POLYRAIL_RAILS=\"udp\""));
}

TEST(Settings, ThatAreBadAreQuotedSafely) {
  EXPECT_THAT(refusal({"POLYRAIL_LOG=a\n\033b"}), HasSubstr(R"("a\x0a\x1bb")"));
  EXPECT_LT(refusal({"POLYRAIL_RAILS=" + std::string(100'000, 'x')}).size(), 1000U);
}

TEST(Settings, TakeTheEndsOfTheirRanges) {
  EXPECT_EQ(refusal_in_code({.peer_timeout = 100ms, .spin = 0ns, .eager_credit = 1U << 16U}),
            "accepted");
  EXPECT_EQ(refusal_in_code({.peer_timeout = 24h, .spin = 1h, .eager_credit = 1U << 30U}),
            "accepted");
}

TEST(Settings, OutOfRangeAreRefusedFromTheEnvironment) {
  for (const std::string variable :
       {"POLYRAIL_PEER_TIMEOUT=99ms", "POLYRAIL_PEER_TIMEOUT=86401s", "POLYRAIL_SPIN=61min",
        "POLYRAIL_EAGER_CREDIT=65535", "POLYRAIL_EAGER_CREDIT=1073741825"}) {
    EXPECT_THAT(refusal({variable}), HasSubstr(": it is too ")) << variable;
  }
}

TEST(Settings, OutOfRangeAreRefusedFromCode) {
  EXPECT_EQ(refusal_in_code({.eager_credit = 1024}),
            "invalid_argument: POLYRAIL_EAGER_CREDIT=\"1 KiB\" (set in code): it is too small. "
            "Allowed: 64 KiB to 1 GiB");
  EXPECT_THAT(refusal_in_code({.peer_timeout = std::chrono::nanoseconds::max()}),
              HasSubstr("too large"));
  EXPECT_THAT(refusal_in_code({.spin = -1ns}), HasSubstr("negative"));
  EXPECT_THAT(refusal_in_code({.shm_copy = static_cast<ShmCopy>(9)}),
              HasSubstr("POLYRAIL_SHM_COPY"));
  EXPECT_THAT(refusal_in_code({.rails = "udp"}), HasSubstr("not a kind"));
}

TEST(Settings, WithAnUnknownNameWarnAndSuggestTheNearest) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"POLYRAIL_RAIL", "RAILS"},           {"POLYRAIL_PEER_TIMOUT", "PEER_TIMEOUT"},
      {"POLYRAIL_TIMEOUT", "PEER_TIMEOUT"}, {"POLYRAIL_LOG_LEVEL", "LOG"},
      {"POLYRAIL_EAGER", "EAGER_CREDIT"},   {"polyrail_spin", "SPIN"}};
  for (const auto& [typed, meant] : cases) {
    const LoadedSettings loaded = load({typed + "=1"});
    ASSERT_EQ(loaded.warnings.size(), 1U) << typed;
    EXPECT_THAT(loaded.warnings[0], HasSubstr(typed));
    EXPECT_THAT(loaded.warnings[0], HasSubstr("Did you mean POLYRAIL_" + meant + "?"));
  }
}

TEST(Settings, ForPinningTakeTheirOwnWords) {
  EXPECT_EQ(load({"POLYRAIL_CACHE=try"}).values.cache, CacheMode::attempt);
  EXPECT_EQ(load({"POLYRAIL_SHM_COPY=knem"}).values.shm_copy, ShmCopy::knem);
  EXPECT_THAT(refusal({"POLYRAIL_CACHE_ALIGNMENT=12K"}), HasSubstr("no power of two"));
  EXPECT_THAT(refusal({"POLYRAIL_CACHE_ALIGNMENT=2K"}), HasSubstr("too small"));
  EXPECT_THAT(refusal({"POLYRAIL_CACHE_ALIGNMENT=2G"}), HasSubstr("too large"));
  EXPECT_THAT(refusal({"POLYRAIL_CACHE_ENTRIES=4 KiB"}), HasSubstr("whole number"));
}

TEST(Settings, TakeADirectoryWhoseSocketsCanBeNamed) {
  EXPECT_EQ(load({"POLYRAIL_SHM_DIRECTORY= /Run/x "}).values.shm_directory, "/Run/x");
  EXPECT_EQ(load({"POLYRAIL_SHM_DIRECTORY=/run"}, {.shm_directory = "None"}).values.shm_directory,
            "");
  EXPECT_THAT(refusal({"POLYRAIL_SHM_DIRECTORY=run"}), HasSubstr("no absolute path"));
  EXPECT_THAT(refusal_in_code({.shm_directory = std::string(81, '/')}), HasSubstr("too long"));
}

TEST(Settings, AreDocumentedAsTheTableHasThem) {
  std::string expected = "| Variable | Default | Allowed | Meaning |\n|---|---|---|---|\n";
  for (const SettingReference& row : settings_reference()) {
    expected += fmt::format("| `{}` | {} | {} | {} |\n", row.name, row.default_value, row.allowed,
                            row.description);
  }
  std::string page;
  std::getline(std::ifstream(POLYRAIL_DOCS "/settings.md"), page, '\0');
  EXPECT_NE(page.find("\n\n" + expected + "\n"), std::string::npos)
      << "Replace the table in docs/settings.md with:\n\n"
      << expected;
}

}  // namespace
}  // namespace polyrail
