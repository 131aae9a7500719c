#include "engine/core/losses.h"

#include "engine/core/completions.h"
#include "engine/core/confine.h"
#include "engine/core/naming.h"

namespace polyrail::engine {

void report_losses(Engine& engine, Channel& channel, Status why) noexcept {
  const std::uint64_t count = std::exchange(channel.losses, 0);
  if (count == 0) return;
  engine.log.write(LogLevel::warn, "{}: {} {} not known to have arrived ({})",
                   PeerName{channel.record}, count, count == 1 ? "message is" : "messages are",
                   why == Status::cancelled ? "we closed first" : to_string(why));
  if (!engine.options.announce_losses || engine.closing) return;
  const auto announce = [&] {
    Op& op = engine.ops.acquire();
    assign(op.result,
           {.status = why, .operation = Operation::loss, .peer = channel.peer, .data = count});
    op.report = Report::always;
    publish(engine, op);
  };
  attempt(announce, [](Status, const char*) {});  // the log has it
}

}  // namespace polyrail::engine
