// The polyrail command: its options and help. The only file that includes CLI11.
#include <polyrail/context.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <exception>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fail.h"
#include "info.h"
#include "perf/options.h"
#include "perf/perf.h"
#include "run/launch.h"

namespace polyrail::cli {
namespace {

constexpr const char* perf_examples = R"(Examples:
  polyrail perf latency --size 8 --cpus 0,1
  polyrail perf bandwidth --size 4K,1M --rails tcp --verify
  polyrail perf write --size 1M --memory shared --target idle
  polyrail perf pages --size 4K --pages 100000
  polyrail perf --listen 0.0.0.0:7400                  (on one host)
  polyrail perf bandwidth --connect first-host:7400    (on another)

With neither --listen nor --connect, perf starts its own second process.)";

constexpr const char* run_examples = R"text(Examples:
  polyrail run -- mpirun -np 4 ./app
  polyrail run -- python serve.py                          (a program on NIXL)
  POLYRAIL_REPORT=on polyrail run -- mpirun -np 2 ./app    (prints each rank's traffic)
  eval "$(polyrail run --print)"                           (in a job script)

Sets the environment for programs on UCX or libfabric, and keeps what you have set.)text";

// Removes the command of `polyrail run [OPTION...] [--] COMMAND...` from the arguments, and gives
// it. CLI11 never sees those words, since it would take some for its own and split others.
std::vector<std::string> take_command(int& argc, const char* const* argv) {
  if (argc < 2 || std::string_view{argv[1]} != "run") return {};
  for (int index = 2; index < argc; ++index) {
    const std::string_view word = argv[index];
    if (word == "--via") {
      ++index;
    } else if (word == "--" || !word.starts_with('-')) {
      return {argv + index + (word == "--" ? 1 : 0), argv + std::exchange(argc, index)};
    }
  }
  return {};
}

void add_run_options(CLI::App& launch, RunArguments& typed) {
  const auto store = [&typed](const std::string& name) {
    if (name != "ucp" && name != "libfabric") fail("--via takes ucp or libfabric (see --help)");
    typed.via = name == "ucp" ? Interface::ucp : Interface::libfabric;
  };
  const char* const help = "ucp or libfabric [UCX's ucp, wherever the program has it]";
  launch.add_option_function<std::string>("--via", store, help)->type_name("INTERFACE");
  launch.add_flag("--print", typed.print, "Print the variables for a shell, and run nothing");
  launch.footer(run_examples);
}

void add_perf_options(CLI::App& perf, PerfArguments& typed) {
  const auto add = [&perf](const char* name, const char* shape, std::optional<std::string>& value,
                           const char* help) {
    const auto store = [&value](const std::string& text) { value = text; };
    return perf.add_option_function<std::string>(name, store, help)->type_name(shape);
  };
  add("test", "TEST", typed.test,
      "Messages: latency, bandwidth. One-sided: write, read, pages, atomic");
  add("--size", "LIST", typed.sizes,
      "Message or page sizes; K, M and G are powers of 1024 [8,4K,64K,1M; atomic: 8]");
  auto* seconds = add("--seconds", "S", typed.seconds, "Time per size; fractions too [1]");
  add("--iterations", "N", typed.iterations, "Transfers or round trips per size")
      ->excludes(seconds);
  add("--window", "N", typed.window, "Transfers in flight, capped at 256 MiB [64]");
  add("--pages", "N", typed.pages, "Pages in one transfer of the pages test [256]");
  add("--rails", "LIST", typed.rails, "Rails to use, as in POLYRAIL_RAILS: shm, tcp:eth0, ^shm");
  add("--memory", "KIND", typed.memory, "The buffers: malloc, shared or cuda [malloc]");
  add("--target", "STATE", typed.target, "The one-sided tests' target: polling or idle [polling]");
  add("--cpus", "LIST", typed.cpus, "CPUs to pin to: 0,1 gives each process one");
  perf.add_flag("--verify", typed.verify, "Give each transfer its own contents; check every byte");
  perf.add_flag("--json", typed.json, "Print one JSON object per size");
  add("--trace", "FILE", typed.trace, "Write a JSON line every 50 ms, where delivery is taken");
  auto* listen = add("--listen", "HOST:PORT", typed.listen, "Serve one client's run, then exit");
  add("--connect", "HOST:PORT", typed.connect, "Run against a listener")->excludes(listen);
  perf.footer(perf_examples);
}

int run(int argc, const char* const* argv) {
  CLI::App app{"Shows and measures the rails of this machine, and runs jobs on them.", "polyrail"};
  app.get_formatter()->column_width(26);
  app.set_version_flag("--version", std::string{"polyrail "} + version());
  app.require_subcommand(0, 1);

  bool info_json = false;
  CLI::App* info = app.add_subcommand("info", "List the rails, caches and settings");
  info->add_flag("--json", info_json, "Print one JSON object");

  PerfArguments typed;
  CLI::App* perf = app.add_subcommand("perf", "Measure transfers between two processes");
  add_perf_options(*perf, typed);

  RunArguments to_run;
  to_run.command = take_command(argc, argv);
  CLI::App* launch = app.add_subcommand("run", "Run MPI or NIXL on polyrail: run -- COMMAND...");
  add_run_options(*launch, to_run);
  app.footer("Run 'polyrail SUBCOMMAND --help' for its options.");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    fail("{} (see --help)", error.what());
  }

  if (info->parsed()) {
    run_info(info_json);
  } else if (perf->parsed()) {
    run_perf(interpret(typed));
  } else if (launch->parsed()) {
    run_on_polyrail(std::move(to_run));
  } else {
    fail("name a subcommand: info, perf or run (see --help)");
  }
  return 0;
}

}  // namespace
}  // namespace polyrail::cli

int main(int argc, char** argv) {
  polyrail::os::reserve_standard_descriptors();  // once is enough, since we never close them
  try {
    return polyrail::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "polyrail: " << error.what() << '\n';
    return 1;
  }
}
