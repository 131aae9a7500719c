#include "engine/core/completions.h"

#include "engine/core/upcalls.h"

namespace polyrail::engine {
namespace {

void publish_quiet(Engine& engine, Op& op) noexcept {
  op.notice = Notice::none;
  op.report = Report::always;
  op.result.operation = Operation::quiet;
  op.result.status = std::exchange(op.doubt, Status::ok);
  op.result.bytes = 0;
  publish(engine, op);
}

void release_part_of(Engine& engine, Op* many) noexcept {
  if (many != nullptr && --many->children == 0 && many->state == State::retired) {
    publish(engine, *many);
  }
}

[[gnu::noinline]] std::size_t fill_rest_of_output(Engine& engine) noexcept {
  while (!engine.completions.empty() && engine.output_room != 0)
    take_completion(engine, *engine.completions.first(), next_output(engine));
  return engine.output_room;
}

}  // namespace

[[gnu::noinline]] void complete_rare(Engine& engine, Op& op) noexcept {
  Op* const parent = op.parent;
  engine.ops.strip(op);
  switch (op.notice) {
    case Notice::none:
    case Notice::owed:
      publish(engine, op);
      break;
    case Notice::queued:
      op.state = State::completed;
      op.parent = parent;  // its `quiet` is still to come, and the release comes last
      return;
    case Notice::taken:
      publish_quiet(engine, op);
      break;
  }
  release_part_of(engine, parent);
}

void complete_unfenced(Engine& engine, Op& op) noexcept {
  if (op.notice != Notice::none) return;
  op.result.status = Status::unfenced;
  if (engine.options.quiet_only) {
    op.notice = Notice::taken;
    op.doubt = Status::cancelled;
  } else {
    op.notice = Notice::queued;
    engine.completions.push(op);
  }
}

void taken_rare(Engine& engine, Op& op) noexcept {
  if (op.notice == Notice::owed) {
    on_notification_taken(engine, op);
  } else if (op.state == State::completed) {
    Op* const parent = std::exchange(op.parent, nullptr);
    publish_quiet(engine, op);
    release_part_of(engine, parent);
  } else {
    op.notice = Notice::taken;
  }
}

[[gnu::noinline]] std::size_t fill_output(Engine& engine) noexcept {
  make_way(engine);
  return engine.completions.empty() ? engine.output_room : fill_rest_of_output(engine);
}

}  // namespace polyrail::engine
