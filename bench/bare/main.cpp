// Times one bare mechanism, and prints the result under the names that `polyrail perf --json` uses.
#include <unistd.h>

#include <exception>
#include <map>
#include <string_view>
#include <vector>

#include "mechanisms.h"
#include "program.h"
#include "text.h"

namespace polyrail::bench {
namespace {

constexpr const char* usage =
    "usage: bare flag|tcp-ping-pong|tcp-stream|attach|memcpy|memcpy-two-cores SIZE SECONDS CPUS, "
    "as in: bare flag 8 1 0,1";

void run(const std::vector<std::string_view>& arguments) {
  const std::map<std::string_view, Count (*)(const Job&)> mechanisms{
      {"flag", flag_ping_pong},       {"tcp-ping-pong", tcp_ping_pong},
      {"tcp-stream", tcp_stream},     {"attach", attach_on_two_cores},
      {"memcpy", memcpy_on_one_core}, {"memcpy-two-cores", memcpy_on_two_cores}};
  if (arguments.size() != 4 || !mechanisms.contains(arguments[0])) cli::fail("{}", usage);
  const auto size = cli::parse_size(arguments[1]).value_or(0);
  const double seconds = cli::parse_decimal(arguments[2]).value_or(0);
  if (size == 0 || seconds == 0 || seconds > 3600) cli::fail("{}", usage);

  const auto [first, second] = cli::share_out(cli::parse_cpus(arguments[3]));
  if (first == second) cli::fail("both sides spin, so each needs a CPU of its own");
  // Found now, a bad CPU is an error. In the second process it would leave this one spinning.
  cli::pin(second);
  // The loops do not look whether the other side lives, so this ends a run that has lost it.
  alarm(static_cast<unsigned>(2 * seconds) + 30);

  const Count count = mechanisms.at(arguments[0])(
      {.size = size,
       .time = std::chrono::ceil<std::chrono::nanoseconds>(std::chrono::duration<double>{seconds}),
       .first_cpus = first,
       .second_cpus = second});
  const double rate = count.per_second();
  cli::print(fmt::format(R"({{"test":"{}","size":{},"messages_per_s":{},"bytes_per_s":{}}})"
                         "\n",
                         arguments[0], size, rate, rate * static_cast<double>(size)));
}

}  // namespace
}  // namespace polyrail::bench

int main(int argc, char** argv) {
  return polyrail::bench::run_program("bare",
                                      [&] { polyrail::bench::run({argv + 1, argv + argc}); });
}
