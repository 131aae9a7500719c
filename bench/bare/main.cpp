// Times one bare mechanism, and prints the result under the names that `polyrail perf --json` uses.
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "mechanisms.h"
#include "program.h"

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
  if (arguments.empty() || !mechanisms.contains(arguments[0])) cli::fail("{}", usage);
  const Job job = start_job(std::span{arguments}.subspan(1), usage);
  print_rate(arguments[0], job, mechanisms.at(arguments[0])(job));
}

}  // namespace
}  // namespace polyrail::bench

int main(int argc, char** argv) {
  return polyrail::bench::run_program("bare",
                                      [&] { polyrail::bench::run({argv + 1, argv + argc}); });
}
