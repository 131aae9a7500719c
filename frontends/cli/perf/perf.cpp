// The three ways to find the other process: start it, wait for it, or connect to it.
#include "perf/perf.h"

#include <sys/prctl.h>

#include <chrono>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <memory>
#include <optional>
#include <utility>

#include "fail.h"
#include "perf/listener.h"
#include "perf/run.h"
#include "perf/sockets.h"
#include "second_process.h"

namespace polyrail::cli {
namespace {

// Tells the other side of a failure while our endpoint is still open, so that it reports the cause
// and not merely that we left.
template <typename Body>
void sharing_failure(Bootstrap& bootstrap, const Body& body) {
  try {
    body();
  } catch (const std::exception& error) {
    bootstrap.send_failure(error.what());
    throw;
  }
}

int serve_parent(Descriptor socket, const Config& config, const Cpus& cpus, Trace* trace) {
  Bootstrap bootstrap{std::move(socket), "the first process"};
  std::optional<Side> side;
  try {
    // The parent speaks once it is ready, so a bad setting is reported once, by the parent.
    const auto request = RunRequest::decode(bootstrap.receive("request", std::chrono::hours{1}));
    pin(cpus);
    serve_run(side.emplace(config), bootstrap, request, trace);
    return 0;
  } catch (const std::exception& error) {
    bootstrap.send_failure(error.what());  // the parent prints it
    return 1;
  }
}

// Yama lets us attach to our child, but not the child to us. POLYRAIL_SHM_PTRACER would admit all
// of our shell's descendants, so unless the user has chosen, we name the child alone.
void let_attach(pid_t child) {
  const char* const chosen = std::getenv("POLYRAIL_SHM_PTRACER");
  if (chosen == nullptr || *chosen == '\0') prctl(PR_SET_PTRACER, child);  // fails without Yama
}

void run_with_second_process(const PerfOptions& options, Trace* trace) {
  const auto cpus = share_out(options.cpus);
  SecondProcess second{[&](Descriptor socket) {
    return serve_parent(std::move(socket), options.config, cpus.second, trace);
  }};
  let_attach(second.pid());
  Bootstrap bootstrap{second.take_socket(), "the second process"};
  pin(cpus.first);
  Side side{options.config};
  side.prepare(options.plan);
  lead_run(side, bootstrap, options, trace);
  second.join();
}

Client await_client_at(HostPort place) {
  const Descriptor listening = listen_on(place);
  place.port = port_of(listening);
  std::cerr << "polyrail: listening on " + place.text() + '\n';
  return await_client(listening);
}

void run_as_listener(const PerfOptions& options, const HostPort& place, Trace* trace) {
  pin(options.cpus);
  Side side{options.config};
  Client client = await_client_at(place);
  sharing_failure(client.bootstrap, [&] {
    if (trace != nullptr && taker_of(client.request.plan.test) != Role::server) {
      fail("--trace: the client takes delivery in this test, so give the option there");
    }
    serve_run(side, client.bootstrap, client.request, trace);
  });
}

void run_as_client(const PerfOptions& options, const HostPort& place, Trace* trace) {
  pin(options.cpus);
  Side side{options.config};
  side.prepare(options.plan);
  Bootstrap bootstrap{connect_to(place), "the listener"};
  sharing_failure(bootstrap, [&] { lead_run(side, bootstrap, options, trace); });
}

}  // namespace

void run_perf(const PerfOptions& options) {
  // The trace opens before any second process starts, which may be the one to write it.
  const auto trace = options.trace ? std::make_unique<Trace>(*options.trace) : nullptr;
  if (options.listen) {
    run_as_listener(options, *options.listen, trace.get());
  } else if (options.connect) {
    run_as_client(options, *options.connect, trace.get());
  } else {
    run_with_second_process(options, trace.get());
  }
}

}  // namespace polyrail::cli
