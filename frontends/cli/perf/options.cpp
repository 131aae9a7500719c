// Checks what the user typed, and fills in the defaults.
#include "perf/options.h"

#include <chrono>
#include <string_view>
#include <vector>

#include "fail.h"
#include "text.h"

namespace polyrail::cli {
namespace {

constexpr double max_seconds = 1e6;
constexpr const char* tests = "latency, bandwidth, write, read, pages or atomic";

Test interpret_test(std::string_view name) {
  if (const auto test = test_named(name)) return *test;
  fail("'{}' is not a test; choose {}", name, tests);
}

Source interpret_memory(std::string_view kind) {
  if (const auto source = source_named(kind)) return *source;
  fail("--memory: '{}' is not a kind of memory; use malloc, shared or cuda", kind);
}

bool is_idle(std::string_view target) {
  if (target == "polling" || target == "idle") return target == "idle";
  fail("--target: '{}' is neither polling nor idle", target);
}

std::vector<std::uint64_t> interpret_sizes(std::string_view list) {
  std::vector<std::uint64_t> sizes;
  for (const auto item : split(list, ',')) {
    const auto size = parse_size(item);
    if (!size) fail("--size: '{}' is not a whole number of bytes, such as 8, 4K or 1.5M", item);
    sizes.push_back(*size);
  }
  return sizes;
}

std::uint64_t interpret_count(std::string_view option, std::string_view text) {
  const auto count = parse_count(text);
  if (!count || *count == 0) fail("{}: '{}' is not a whole number above 0", option, text);
  return *count;
}

Limit interpret_limit(const PerfArguments& typed) {
  if (typed.iterations) return {.iterations = interpret_count("--iterations", *typed.iterations)};
  const std::string text = typed.seconds.value_or("1");
  const auto seconds = parse_decimal(text);
  if (!seconds || *seconds == 0 || *seconds > max_seconds) {
    fail("--seconds: '{}' is not a number above 0 and up to {:.0f}", text, max_seconds);
  }
  return {.time =
              std::chrono::ceil<std::chrono::nanoseconds>(std::chrono::duration<double>{*seconds})};
}

Plan interpret_plan(const PerfArguments& typed) {
  Plan plan;
  if (typed.test) {
    plan.test = interpret_test(*typed.test);
  } else if (!typed.listen) {
    fail("name a test: {} (see --help)", tests);
  }
  plan.sizes =
      interpret_sizes(typed.sizes.value_or(plan.test == Test::atomic ? "8" : "8,4K,64K,1M"));
  if (typed.window) plan.window = interpret_count("--window", *typed.window);
  plan.verify = typed.verify;
  plan.pages =
      interpret_count("--pages", typed.pages.value_or(plan.test == Test::pages ? "256" : "1"));
  plan.memory = interpret_memory(typed.memory.value_or("malloc"));
  plan.idle_target = is_idle(typed.target.value_or("polling"));
  // A listener runs its client's plan, so its own options need not fit together.
  if (!typed.listen) plan.check();
  return plan;
}

}  // namespace

PerfOptions interpret(const PerfArguments& typed) {
  PerfOptions options;
  options.plan = interpret_plan(typed);
  options.limit = interpret_limit(typed);
  options.config.rails = typed.rails;
  options.json = typed.json;
  if (typed.cpus) options.cpus = parse_cpus(*typed.cpus);
  if (typed.listen) options.listen = HostPort::parse("--listen", *typed.listen);
  if (typed.connect) options.connect = HostPort::parse("--connect", *typed.connect);
  if (options.connect && options.connect->port == 0) fail("--connect: the port cannot be 0");
  options.trace = typed.trace;
  if (options.trace && options.connect && taker_of(options.plan.test) != Role::client) {
    fail("--trace: the listener takes delivery in this test, so give the option there");
  }
  return options;
}

}  // namespace polyrail::cli
