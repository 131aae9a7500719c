// Bounds a plan, and turns it to and from text.
#include "perf/plan.h"

#include <algorithm>

#include "fail.h"
#include "text.h"

namespace polyrail::cli {

const char* name_of(Test test) { return test == Test::latency ? "latency" : "bandwidth"; }

std::optional<Test> test_named(std::string_view name) {
  for (const Test test : {Test::latency, Test::bandwidth}) {
    if (name == name_of(test)) return test;
  }
  return std::nullopt;
}

void Plan::check() const {
  if (sizes.empty() || sizes.size() > max_sizes) fail("--size: give 1 to {} sizes", max_sizes);
  if (std::ranges::max(sizes) > max_size) fail("--size: the limit is {}", format_size(max_size));
  if (window == 0 || window > max_window) fail("--window: give a number from 1 to {}", max_window);
}

std::size_t Plan::window_for(std::uint64_t size, std::uint64_t bytes_in_flight) const {
  if (test == Test::latency) return 1;
  return std::clamp<std::uint64_t>(bytes_in_flight / std::max<std::uint64_t>(size, 1), 1, window);
}

std::string Plan::encode() const {
  std::string text = fmt::format("{},{},{}", name_of(test), verify ? "verify" : "plain", window);
  for (const std::uint64_t size : sizes) text += fmt::format(",{}", size);
  return text;
}

Plan Plan::decode(std::string_view text) {
  const auto fields = split(text, ',');
  const auto test = test_named(fields.front());
  if (!test) fail("the listener does not have this test");
  if (fields.size() < 3 || (fields[1] != "verify" && fields[1] != "plain")) fail("malformed plan");
  const auto number = [&fields](std::size_t index) {
    const auto value = parse_count(fields[index]);
    if (!value) fail("malformed plan");
    return *value;
  };
  Plan plan{.test = *test, .sizes = {}, .window = number(2), .verify = fields[1] == "verify"};
  for (std::size_t i = 3; i < fields.size(); ++i) plan.sizes.push_back(number(i));
  plan.check();
  return plan;
}

}  // namespace polyrail::cli
