// Sizes and durations: what is taken, what is refused and why.
#include "base/units.h"

#include <gmock/gmock.h>
#include <polyrail/status.h>

#include <utility>
#include <vector>

namespace polyrail::units {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;
using testing::HasSubstr;

template <typename Value>
using Cases = std::vector<std::pair<const char*, Value>>;

std::string refusal(auto parse, std::string_view text) {
  try {
    parse(text);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Size, IsTakenAsPeopleTypeIt) {
  const Cases<std::uint64_t> cases{{"65536", 65536},   {"64k", 65536},     {"64K", 65536},
                                   {"64 KiB", 65536},  {"64KB", 65536},    {"64kib", 65536},
                                   {" 64 k\r", 65536}, {"+64k", 65536},    {"1.5M", 3U << 19U},
                                   {".5G", 1U << 29U}, {"2.M", 2U << 20U}, {"1T", 1ULL << 40U},
                                   {"100 bytes", 100}, {"010", 10},        {"1.0", 1},
                                   {"0", 0},           {"0.3K", 307}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(parse_size(text), bytes) << text;
}

TEST(Size, ThatIsMalformedIsRefusedWithTheReason) {
  const Cases<const char*> cases{{"", "number"},       {"k", "number"},     {".", "number"},
                                 {"-1", "negative"},   {"1.5", "whole"},    {"64 kilo", "KiB"},
                                 {"1,000", "units"},   {"1.2.3k", "units"}, {"0x10", "units"},
                                 {"64k 64k", "units"}, {"1e6", "units"}};
  for (const auto& [text, why] : cases) EXPECT_THAT(refusal(parse_size, text), HasSubstr(why));
}

TEST(Size, NeverWrapsAround) {
  EXPECT_EQ(parse_size("18446744073709551615"), UINT64_MAX);
  EXPECT_EQ(parse_size("16777215.99999999999999999999999T"), UINT64_MAX);
  for (const char* text : {"18446744073709551616", "16777216T", "17179869185G",
                           "999999999999999999999999999999999999999"}) {
    EXPECT_THAT(refusal(parse_size, text), HasSubstr("too large")) << text;
  }
}

TEST(Size, IsWrittenExactlyInTheLargestUnit) {
  const Cases<std::uint64_t> cases{
      {"0", 0}, {"65537 B", 65537}, {"1536 KiB", 3U << 19U}, {"1 GiB", 1U << 30U}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(format_size(bytes), text);
}

TEST(Duration, IsTakenAsPeopleTypeIt) {
  const Cases<nanoseconds> cases{{"10s", 10s},          {"10 S", 10s},
                                 {"250 ms", 250ms},     {"200us", 200us},
                                 {"200\u00b5s", 200us}, {"200\u03bcs", 200us},
                                 {"7ns", 7ns},          {"0.3s", 300ms},
                                 {"2m", 2min},          {"1.5 min", 90s},
                                 {"24h", 24h},          {"3 Seconds", 3s},
                                 {"\t1s \r", 1s},       {"0", 0s},
                                 {"0.0", 0s},           {"0 ms", 0s}};
  for (const auto& [text, duration] : cases) EXPECT_EQ(parse_duration(text), duration) << text;
}

TEST(Duration, ThatIsMalformedIsRefusedWithTheReason) {
  const Cases<const char*> cases{{"10", "give a unit"}, {"0.5", "give a unit"}, {"-1s", "negative"},
                                 {"soon", "number"},    {"10k", "units"},       {"1m30s", "units"}};
  for (const auto& [text, why] : cases) EXPECT_THAT(refusal(parse_duration, text), HasSubstr(why));
}

TEST(Duration, NeverWrapsAround) {
  EXPECT_EQ(parse_duration("9223372036.854775807s"), nanoseconds::max());
  for (const char* text : {"9223372036.854775808s", "9223372036854775808ns", "5124096h"}) {
    EXPECT_THAT(refusal(parse_duration, text), HasSubstr("too large")) << text;
  }
}

TEST(Duration, IsWrittenExactlyInTheLargestUnit) {
  const Cases<nanoseconds> cases{{"0", 0s},       {"200 us", 200us},
                                 {"90 s", 90s},   {"24 h", 24h},
                                 {"-1 ms", -1ms}, {"-9223372036854775808 ns", nanoseconds::min()}};
  for (const auto& [text, duration] : cases) EXPECT_EQ(format_duration(duration), text);
}

}  // namespace
}  // namespace polyrail::units
