// The yardsticks for GPU memory: copies from device to device within one process, with no library.
// It prints the rate under the name that `polyrail perf --json` uses.
#include <exception>
#include <string_view>
#include <vector>

#include "bare/mechanisms.h"
#include "gpu.h"
#include "perf/pages.h"
#include "program.h"
#include "text.h"

namespace polyrail::bench {
namespace {

constexpr const char* usage =
    "usage: cuda_copy [SIZE PAGES SECONDS], as in: cuda_copy 16K 100000 1. With no arguments it "
    "names the device";

// One call for each page, in the order of `polyrail perf pages`, and then one wait.
double bytes_per_second(cli::Gpu& gpu, const cli::Round& round, std::chrono::nanoseconds time) {
  const Bytes source = gpu.allocate(round.bytes());
  const Bytes target = gpu.allocate(round.bytes());
  if (source.empty() || target.empty()) cli::fail("not enough GPU memory");
  const cli::Pages from{round, cli::Role::client};
  const cli::Pages to{round, cli::Role::server};
  const auto copy_all = [&] {
    for (std::size_t i = 0; i < round.pages; ++i) {
      gpu.start_copy(target.subspan(to.list()[i] * round.size, round.size),
                     source.subspan(from.list()[i] * round.size, round.size));
    }
    gpu.await_copies();
  };
  repeat(round.bytes(), time / 4, copy_all);
  return repeat(round.bytes(), time, copy_all).per_second() * static_cast<double>(round.bytes());
}

void run(const std::vector<std::string_view>& arguments) {
  if (arguments.empty()) return cli::print(cli::Gpu{}.name() + '\n');
  if (arguments.size() != 3) cli::fail("{}", usage);
  const cli::Plan plan{.test = cli::Test::pages,
                       .sizes = {cli::parse_size(arguments[0]).value_or(0)},
                       .pages = cli::parse_count(arguments[1]).value_or(0)};
  const std::chrono::duration<double> time{cli::parse_decimal(arguments[2]).value_or(0)};
  if (time.count() == 0 || time > std::chrono::hours{1}) cli::fail("{}", usage);
  plan.check();
  cli::Gpu gpu;
  const double rate = bytes_per_second(gpu, {.size = plan.sizes[0], .pages = plan.pages},
                                       std::chrono::ceil<std::chrono::nanoseconds>(time));
  cli::print(fmt::format("{{\"bytes_per_s\":{}}}\n", rate));
}

}  // namespace
}  // namespace polyrail::bench

int main(int argc, char** argv) {
  return polyrail::bench::run_program("cuda_copy",
                                      [&] { polyrail::bench::run({argv + 1, argv + argc}); });
}
