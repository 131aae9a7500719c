// Takes both sides through the same rounds, and works out what each rail carried.
#include "perf/run.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>

#include "json.h"
#include "perf/loops.h"
#include "perf/report.h"
#include "text.h"

namespace polyrail::cli {
namespace {

constexpr std::chrono::seconds answer_patience{10};
// This is long enough for the server to write to the largest buffers.
constexpr std::chrono::seconds prepare_patience{600};
constexpr std::chrono::nanoseconds longest_warm_up = std::chrono::milliseconds{100};
// A full window is posted before any time has passed, and would take seconds on a slow link.
constexpr std::uint64_t warm_up_bytes_in_flight = std::uint64_t{16} << 20U;

struct Loops {
  decltype(&measure_latency) measure;
  decltype(&serve_latency) serve;
};

Loops loops_of(Test test) {
  if (test == Test::latency) return {.measure = measure_latency, .serve = serve_latency};
  if (test == Test::bandwidth) return {.measure = measure_bandwidth, .serve = serve_bandwidth};
  return {.measure = measure_one_sided, .serve = serve_one_sided};
}

Round round_of(const Plan& plan, std::uint64_t number) {
  Round round{.test = plan.test,
              .number = number,
              .size = plan.sizes[number / 2],
              .pages = plan.pages,
              .verify = plan.verify};
  round.window = plan.window_for(
      round.size, round.is_warm_up() ? warm_up_bytes_in_flight : Plan::max_bytes_in_flight);
  return round;
}

Limit warm_up_for(const Limit& timed) {
  return {.iterations = timed.iterations, .time = std::min(timed.time / 4, longest_warm_up)};
}

bool is_traced(const Round& round, Role role) {
  return !round.is_warm_up() && taker_of(round.test) == role;
}

Result lead_round(Side& side, const Round& round, const Limit& limit, Observers observers) {
  if (!is_traced(round, Role::client)) observers.trace = nullptr;
  // No payload is in flight at either snapshot: every round ends with the server's confirmation.
  const auto before = rail_use(side.endpoint().traffic());
  side.await(Signal::ready);
  Progress progress{side, round, limit, observers};
  const Timing timing = loops_of(round.test).measure(side, round, limit, progress);
  return {.test = round.test,
          .size = round.size,
          .verified = round.verify,
          .timing = timing,
          .rails = since(before, rail_use(side.endpoint().traffic()))};
}

}  // namespace

void lead_run(Side& side, Bootstrap& bootstrap, const PerfOptions& options, Trace* trace) {
  const Plan& plan = options.plan;
  bootstrap.send("request",
                 RunRequest{.plan = plan, .address = side.endpoint().address()}.encode());
  bootstrap.receive("accepted", answer_patience);
  side.meet(Address::from_text(bootstrap.receive("address", prepare_patience)), bootstrap);
  if (is_one_sided(plan.test)) side.import();

  std::optional<LiveView> view;
  if (!options.json && Panel::is_possible()) view.emplace();
  const Observers observers{.view = view ? &*view : nullptr, .trace = trace};

  if (!options.json) print(table_heading(plan));
  for (std::uint64_t number = 0; number < 2 * plan.sizes.size(); number += 2) {
    lead_round(side, round_of(plan, number), warm_up_for(options.limit), observers);
    const Round timed = round_of(plan, number + 1);
    const Result result = lead_round(side, timed, options.limit, observers);
    print(options.json ? json_line(result) : table_row(result, side.path(timed)));
  }
  // Leaving any sooner would fail the receives that the server is still taking back.
  side.await(Signal::ready);
  side.signal(Signal::finish);
  side.close();
}

void serve_run(Side& side, Bootstrap& bootstrap, const RunRequest& request, Trace* trace) {
  const Plan& plan = request.plan;
  bootstrap.send("accepted");
  side.prepare(plan);
  side.meet(request.address, bootstrap);
  bootstrap.send("address", side.endpoint().address().text());
  if (is_one_sided(plan.test)) side.expose();

  for (std::uint64_t number = 0; number < 2 * plan.sizes.size(); ++number) {
    const Round round = round_of(plan, number);
    Progress progress{side, round, {}, {.trace = is_traced(round, Role::server) ? trace : nullptr}};
    loops_of(plan.test).serve(side, round, progress);
  }
  side.signal(Signal::ready);
  side.await(Signal::finish);
  side.close();
}

}  // namespace polyrail::cli
