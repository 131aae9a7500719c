// Bounds a plan, and turns it to and from text.
#include "perf/plan.h"

#include <polyrail/transfer.h>

#include <algorithm>
#include <array>
#include <span>

#include "fail.h"
#include "text.h"

namespace polyrail::cli {
namespace {

constexpr std::array test_names{"latency", "bandwidth", "write", "read", "pages", "atomic"};
constexpr std::array source_names{"malloc", "shared", "cuda"};

template <typename Enum>
std::optional<Enum> named(std::span<const char* const> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

void check_size(const Plan& plan, std::uint64_t size) {
  if (size > Plan::max_size / plan.pages) {
    fail("--size: the limit is {} in one transfer", format_size(Plan::max_size));
  }
  if (plan.test == Test::pages && size == 0) fail("--size: a page cannot be empty");
  if (plan.test == Test::atomic && (size == 0 || size % 4 != 0 || size > max_atomic_bytes)) {
    fail("--size: atomic takes a multiple of 4, from 4 to {}", max_atomic_bytes);
  }
}

// Gives a name such as "pages+shared+pages=256". Defaults are left out.
std::string encode_test(const Plan& plan) {
  return fmt::format("{}{}{}{}", name_of(plan.test),
                     plan.memory == Source::malloc ? "" : fmt::format("+{}", name_of(plan.memory)),
                     plan.idle_target ? "+idle" : "",
                     plan.pages == 1 ? "" : fmt::format("+pages={}", plan.pages));
}

Plan decode_test(std::string_view text) {
  constexpr std::string_view pages = "pages=";
  const auto words = split(text, '+');
  const auto test = test_named(words.front());
  if (!test) fail("the listener does not have this test");
  Plan plan{.test = *test, .sizes = {}};
  for (const std::string_view word : std::span{words}.subspan(1)) {
    if (const auto source = source_named(word)) {
      plan.memory = *source;
    } else if (word == "idle") {
      plan.idle_target = true;
    } else if (word.starts_with(pages)) {
      plan.pages = parse_count(word.substr(pages.size())).value_or(0);
    } else {
      fail("the listener does not have this variant of the test");
    }
  }
  return plan;
}

}  // namespace

const char* name_of(Test test) { return test_names.at(static_cast<std::size_t>(test)); }

std::optional<Test> test_named(std::string_view name) { return named<Test>(test_names, name); }

const char* name_of(Source source) { return source_names.at(static_cast<std::size_t>(source)); }

std::optional<Source> source_named(std::string_view name) {
  return named<Source>(source_names, name);
}

void Plan::check() const {
  if (sizes.empty() || sizes.size() > max_sizes) fail("--size: give 1 to {} sizes", max_sizes);
  if (pages == 0 || pages > max_pieces) fail("--pages: give a number from 1 to {}", max_pieces);
  if (pages != 1 && test != Test::pages) fail("--pages: only the 'pages' test takes this");
  if (idle_target && !is_one_sided(test)) fail("--target: only one-sided tests can leave it idle");
  if (memory == Source::cuda && test == Test::atomic) fail("--memory: atomics need host memory");
  for (const std::uint64_t size : sizes) check_size(*this, size);
  if (window == 0 || window > max_window) fail("--window: give a number from 1 to {}", max_window);
}

std::size_t Plan::window_for(std::uint64_t size, std::uint64_t bytes_in_flight) const {
  if (test == Test::latency) return 1;
  const auto bytes = std::max<std::uint64_t>(size * pages, 1);
  return std::clamp<std::uint64_t>(bytes_in_flight / bytes, 1, window);
}

std::string Plan::encode() const {
  std::string text =
      fmt::format("{},{},{}", encode_test(*this), verify ? "verify" : "plain", window);
  for (const std::uint64_t size : sizes) text += fmt::format(",{}", size);
  return text;
}

Plan Plan::decode(std::string_view text) {
  const auto fields = split(text, ',');
  Plan plan = decode_test(fields.front());
  if (fields.size() < 3 || (fields[1] != "verify" && fields[1] != "plain")) fail("malformed plan");
  const auto number = [&fields](std::size_t index) {
    const auto value = parse_count(fields[index]);
    if (!value) fail("malformed plan");
    return *value;
  };
  plan.verify = fields[1] == "verify";
  plan.window = number(2);
  for (std::size_t i = 3; i < fields.size(); ++i) plan.sizes.push_back(number(i));
  plan.check();
  return plan;
}

}  // namespace polyrail::cli
