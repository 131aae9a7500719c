#include "engine/serving.h"

#include "engine/asking.h"
#include "engine/bulk.h"
#include "engine/helping.h"
#include "engine/long_frames.h"
#include "engine/notes.h"
#include "engine/revoking.h"
#include "engine/staging.h"

namespace polyrail::engine {
namespace {

// An ask that has been read, and found possible.
struct Plea {
  wire::Ask head;
  memory::Layout layout{};
  ConstBytes rest{};

  [[nodiscard]] bool is_inline() const { return head.has(wire::ask_flag::inline_payload); }
  [[nodiscard]] memory::Arithmetic arithmetic() const {
    return {.op = AtomicOp{head.atomic_op}, .type = AtomicType{head.atomic_type}};
  }
  [[nodiscard]] std::optional<std::uint64_t> note() const {
    return head.has(wire::ask_flag::notify) ? std::optional(head.note) : std::nullopt;
  }
};

void read_plea(Plea& plea, ConstBytes tail) {
  const wire::Verb verb = plea.head.verb;
  require(verb < wire::Verb::atomic || (verb == wire::Verb::atomic && plea.arithmetic().is_known()),
          "it asked for an unknown operation");
  wire::Reader reader(tail);
  require(plea.layout.decode(reader), "it sent an impossible layout");
  plea.rest = reader.rest();
  const std::uint64_t bytes = plea.layout.bytes;
  bool fits =
      plea.rest.empty() && (plea.is_inline() ? bytes <= wire::max_inline_reply : bytes != 0);
  if (verb == wire::Verb::atomic) {
    fits = bytes <= max_atomic_bytes && plea.rest.size() == bytes * plea.arithmetic().inputs();
  } else if (verb == wire::Verb::write && plea.is_inline()) {
    fits = plea.rest.size() == bytes;
  }
  require(fits, "it sent an ask whose payload does not fit its layout");
}

void refuse_ask(Engine& engine, Channel& channel, std::uint64_t request, Status status) {
  post_frame(engine, channel,
             wire::Answer{.request = request, .verdict = wire::verdict_of(status)});
}

void announce(Engine& engine, Channel& channel, const memory::Exposure& region,
              std::optional<std::uint64_t> note, std::uint64_t bytes) {
  if (!note) return;
  deliver_note(
      engine, channel,
      {.value = *note, .follows_transfer = 1, .region = region.shape.key.id, .bytes = bytes});
}

void apply_plea(const Plea& plea, memory::Space space, std::byte* previous) noexcept {
  const ConstBytes expected = plea.rest.last(plea.rest.size() / 2);  // if it compares
  memory::Operands operands{
      .given = plea.rest.data(), .expected = expected.data(), .previous = previous};
  memory::for_each_run(plea.layout, space, 0, plea.layout.bytes,
                       [&](Bytes run) { memory::apply(plea.arithmetic(), run, operands); });
}

// Carries out a write, or fetches the payload of a read.
Status stage_plea(Engine& engine, const Plea& plea, const memory::Exposure& region,
                  std::vector<std::byte>& fetched) noexcept {
  return on_gpu(engine, [&](device::Copier& copier) {
    verify_region(copier, region, plea.layout);
    engine.scratch.clear();
    memory::for_each_run(plea.layout, region.shape.parts, 0, plea.layout.bytes,
                         [&](Bytes run) { engine.scratch.push_back(run); });
    if (plea.head.verb == wire::Verb::write)
      return copy_in(engine, *region.placement, plea.rest.data());
    fetched.resize(plea.layout.bytes);
    copy_out(engine, *region.placement, fetched.data());
  });
}

void serve_at_once(Engine& engine, Channel& channel, const Plea& plea, memory::Exposure& region) {
  memory::Lease lease;
  if (!lease.take(region)) return refuse_ask(engine, channel, plea.head.request, Status::revoked);
  std::vector<std::byte> fetched;
  if (region.placement) {
    const Status status = stage_plea(engine, plea, region, fetched);
    if (status != Status::ok) return refuse_ask(engine, channel, plea.head.request, status);
  }
  const wire::Verb verb = plea.head.verb;
  const memory::Space space = region.shape.parts;
  const std::size_t bytes = plea.layout.bytes;
  const bool replies = verb != wire::Verb::write && plea.is_inline();
  count_received(channel, plea.rest.size());
  count_sent(channel, replies ? bytes : 0);
  post_frame(engine, channel, wire::Answer{.request = plea.head.request}, replies ? bytes : 0,
             [&](std::byte* reply) {
               if (region.placement) {
                 copy_bytes(reply, fetched.data(), fetched.size());
               } else if (verb == wire::Verb::write) {
                 memory::scatter_to(plea.layout, space, plea.rest.data());
               } else if (verb == wire::Verb::read) {
                 memory::gather_from(plea.layout, space, reply);
               } else {
                 apply_plea(plea, space, replies ? reply : nullptr);
               }
               // Before the answer can be seen, so that the initiator never finds it missing.
               region.count(verb);
             });
  announce(engine, channel, region, plea.note(), bytes);
}

void begin_serving(Engine& engine, Channel& channel, Plea& plea,
                   std::shared_ptr<memory::Exposure> region) {
  OneSided& state = channel.one_sided;
  auto job = std::make_unique<Job>();
  job->verb = plea.head.verb;
  job->note = plea.note();
  job->weight = weight_of(plea.layout, 0);
  job->here = std::move(plea.layout);
  job->space = region->shape.parts;
  std::unique_ptr<GpuSide> gpu = side_for({.placement = region->placement});
  job->region = std::move(region);
  require(state.served.size() < wire::max_open_asks && !state.served.contains(plea.head.request) &&
              state.served_weight + job->weight <= wire::max_open_weight,
          "it has more asks open than the limit, or two with one id");
  engine.ops.reserve();
  if (!take_lease(engine, *job)) {
    return refuse_ask(engine, channel, plea.head.request, Status::revoked);
  }
  // First, so that the channel's end finds the op if what follows throws.
  Op& op = engine.ops.acquire_spare();
  op.state = State::serving;
  op.channel = &channel;
  op.remote_id = plea.head.request;
  op.result.bytes = op.capacity = job->here.bytes;
  state.served_weight += job->weight;
  state.serving.push(op);
  op.take_job(std::move(job));
  op.take_gpu(std::move(gpu));
  state.served.emplace(op.remote_id, &op);
  op.need_transfer();
  if (op.job->verb == wire::Verb::write) {
    pull(engine, channel, op);
  } else {
    send_range(engine, channel, op, 0, op.capacity);
  }
}

Op* find_served(const Channel& channel, std::uint64_t request) {
  const auto found = channel.one_sided.served.find(request);
  return found != channel.one_sided.served.end() ? found->second : nullptr;
}

}  // namespace

memory::RegionTable::Found find_region(Engine& engine, const Channel& channel,
                                       wire::RegionName name) noexcept {
  if (channel.leaving != Leaving::no) return {.status = Status::peer_closed};
  const memory::Exposure* const recent = engine.recent_region.get();
  if (recent == nullptr || recent->shape.key.id != name.id || !recent->live() ||
      (name.generation != 0 && name.generation != recent->shape.key.generation)) {
    memory::RegionTable::Found found = engine.regions.find(name);
    if (!found.region) return found;
    engine.recent_region = std::move(found.region);
  }
  return {.region = engine.recent_region};
}

void on_ask(Engine& engine, Channel& channel, const wire::Ask& ask, ConstBytes tail) {
  Plea plea{.head = ask};
  read_plea(plea, tail);
  auto [status, region] = find_region(engine, channel, ask.region);
  if (region) {
    status = region->shape.judge(ask.verb, plea.layout, plea.arithmetic().value_bytes(),
                                 ask.verb == wire::Verb::atomic && plea.is_inline());
  }
  if (status != Status::ok) {
    refuse_ask(engine, channel, ask.request, status);
  } else if (plea.is_inline() || ask.verb == wire::Verb::atomic) {
    serve_at_once(engine, channel, plea, *region);
  } else {
    begin_serving(engine, channel, plea, std::move(region));
  }
}

void on_finish(Engine& engine, Channel& channel, const wire::Finish& finish) {
  Op* const op = find_served(channel, finish.request);
  if (op == nullptr) return;  // our answer crossed it
  const bool landed = wire::status_of(finish.verdict) == Status::ok;
  require(!landed || op->job->verb == wire::Verb::read, "it finished a write that is not whole");
  end_serving(engine, *op, landed ? Status::ok : Status::cancelled);
}

void on_repeat(Engine& engine, Channel& channel, const wire::Repeat& repeat) {
  Op* const op = find_served(channel, repeat.request);
  if (op == nullptr) return;
  require(op->job->verb == wire::Verb::read, "it asked to repeat what is no read");
  send_range(engine, channel, *op, repeat.from, op->capacity);
}

void end_serving(Engine& engine, Op& op, Status status) noexcept {
  Channel& channel = *op.channel;
  const Job& job = *op.job;
  leave<Owned>(op);
  channel.one_sided.served.erase(op.remote_id);
  channel.one_sided.served_weight -= job.weight;
  withdraw_from_links(engine, channel, op);
  if (status == Status::ok) job.region->count(job.verb);
  if (!channel.ended) {
    guarded(engine, channel, [&] {
      post_frame(engine, channel,
                 wire::Answer{.request = op.remote_id, .verdict = wire::verdict_of(status)});
      if (status == Status::ok) announce(engine, channel, *job.region, job.note, op.capacity);
    });
  }
  engine.ops.release(op);
}

void stop_serving(Engine& engine, Channel& channel) noexcept {
  OneSided& state = channel.one_sided;
  while (!state.serving.empty()) end_serving(engine, *state.serving.first(), Status::peer_closed);
  while (!state.helping.empty()) end_helping(engine, *state.helping.first());
}

}  // namespace polyrail::engine
