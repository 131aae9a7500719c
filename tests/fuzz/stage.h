// An engine under test, the memory that it is trusted with, and a second engine that keeps the
// rules. Whatever else happens on the stage, finish() holds the first to its promises.
#pragma once

#include "engine/closing.h"
#include "engine/core/completions.h"
#include "engine/core/upcalls.h"
#include "engine/lifecycle.h"
#include "engine/post_receive.h"
#include "engine/post_send.h"
#include "engine/progress.h"
#include "engine/rma/imports.h"
#include "engine/rma/initiator.h"
#include "engine/stream/gaps.h"
#include "engine/tag/receive.h"
#include "engine/tag/send.h"
#include "fuzz/fake_path.h"
#include "fuzz/fake_rail.h"
#include "fuzz/lease_watch.h"
#include "support/layouts.h"

namespace polyrail::fuzz {

inline wire::AddressInfo card_of(std::uint64_t identity) {
  wire::AddressInfo info{.identity = identity, .ips = {}};
  store(info.secret.data(), identity * 0x9e37'79b9'7f4a'7c15U);
  return info;
}

// Bytes between guards. They outlive their use, so that a late touch shows in any build.
class Guarded {
 public:
  Guarded(std::size_t size, std::byte value)
      : storage_(new std::byte[size + (2 * guard)]), all_(storage_.get(), size + (2 * guard)) {
    fill(all_, hidden);
    fill(bytes(), value);
  }

  [[nodiscard]] Bytes bytes() { return all_.subspan(guard, all_.size() - (2 * guard)); }
  // The application has it back.
  void reuse() {
    fill(bytes(), hidden);
    reused_ = true;
  }
  void verify() {
    check(is_all(all_.first(guard), hidden) && is_all(all_.last(guard), hidden),
          "bytes landed beside a buffer");
    check(!reused_ || is_all(bytes(), hidden), "bytes landed in a buffer that was given back");
  }

 private:
  static constexpr std::size_t guard = 32;
  std::unique_ptr<std::byte[]> storage_;
  Bytes all_;
  bool reused_ = false;
};

// One operation of the application's, and the context of its completions.
struct Ticket {
  Operation operation{};
  std::vector<Guarded*> memory{};  // is reused at its end
  bool fills = false;              // that memory
  bool honest = false;
  Request request{};
  bool unfenced = false;
  int unfenced_parts = 0;  // of a receive_many()
  bool ended = false;
};

struct Exposed {
  std::vector<Guarded*> memory;
  std::shared_ptr<memory::LocalRegion> region;
  std::byte fill{};
  bool revoked = false;
};

struct Actor {
  Actor(const wire::AddressInfo& info, const rail::Traits& traits, bool strict, const Time& clock)
      : rail(traits, engine),
        engine({.info = info,
                .rails = {&rail},
                .peer_timeout = std::chrono::seconds(1),
                .eager_credit = 8 << 10,
                .max_strangers = 4,
                .fetch_unmatched = 64 << 10,
                .stash_limit = 192 << 10,
                .strict = strict,
                .announce_events = true,
                .announce_losses = true,
                .clock = [&clock] { return clock; },
                .node_of = [](const std::byte* /*buffer*/) { return 0; }},
               log, regions) {}

  const Log log{LogLevel::off};
  memory::RegionTable regions;
  FakeRail rail;
  engine::Engine engine;
};

class Stage {
 public:
  static constexpr std::uint64_t own_identity = 100;
  static constexpr std::uint64_t honest_identity = 101;
  // No receive from any peer matches it.
  static constexpr std::uint64_t honest_tag = 1U << 20U;
  static constexpr std::byte honest_byte{0x22};

  explicit Stage(Input& input)
      : path(input),
        traits_{.max_frame = input.pick<std::size_t>({512, 2048}),
                .max_chunk = input.pick<std::size_t>({1024, 256, 64 << 10}),
                .max_push = 4096},
        own_(own_card(input.one_in(2)), traits_, input.one_in(8), clock_),
        honest_(card_of(honest_identity), traits_, false, clock_) {
    own_.rail.lender = &device.lender;
    if (!input.one_in(4)) own_.rail.path = &path;
    own_.rail.neighbour = path.neighbour();
    honest_.rail.far = &own_.rail;
    expose(Access::all, {600, 3496}, {.id = 0, .counted = true});
    expose(Access::read, {2048}, {.id = 1, .counted = true});
    expose(Access::write, {2048}, {.id = 2, .counted = true});
    expose(Access::none, {256}, {.id = 3, .counted = true});
    expose(Access::all, {1024, 1024}, {.id = 4, .addressing = Addressing::address});
    expose(Access::read_write, {40 << 10}, {.id = 5});
    meet_honest_peer();
  }

  [[nodiscard]] engine::Engine& engine() { return own_.engine; }
  [[nodiscard]] FakeRail& rail() { return own_.rail; }
  [[nodiscard]] Time clock() const { return clock_; }

  [[nodiscard]] const engine::LinkState& honest_port() {
    const engine::Channel* const channel = own_.engine.peers.find_channel(honest_peer_);
    check(channel != nullptr && channel->stream.primary != nullptr,
          "the honest peer lost its link");
    return engine::state_of(*channel->stream.primary);
  }

  Guarded& allocate(std::size_t size, std::byte value) { return memory_.emplace_back(size, value); }

  // `post` takes the context, and gives the request.
  template <typename Post>
  void post(Ticket given, Post post) {
    Ticket& ticket = tickets.emplace_back(std::move(given));
    ticket.request = post(&ticket);
    check(ticket.request || !ticket.honest, "work with the honest peer was refused");
    if (!ticket.request) end(ticket);
    engine::settle(own_.engine);
    engine::settle(honest_.engine);
    path.watch(own_.engine);
  }

  // One pass of each engine, in which the far end of the fuzzer's links may act.
  bool pass(const std::function<void(rail::Sink&)>& act = nullptr) {
    std::exception_ptr broken;  // no exception may leave the engine's pass
    if (act) {
      own_.rail.next_act = [&](rail::Sink& /*engine*/) {
        try {
          watch_leases(act);
        } catch (const sim::Broken&) {
          broken = std::current_exception();
        }
      };
    }
    const bool worked = pass_of(own_.engine);
    if (broken) std::rethrow_exception(broken);
    path.watch(own_.engine);
    return (!honest_stopped && pass_of(honest_.engine)) || worked;
  }
  void advance(Duration time) {
    advance_unseen(time);
    own_.engine.now = clock_;
  }
  // As when a process is stopped in the middle of a pass: only its clock shows the time.
  void advance_unseen(Duration time) { honest_.engine.now = clock_ += time; }

  // A message each way, a write and a read, to go on beside whatever comes next.
  void give_honest_work(std::size_t size) {
    for (const auto& [from, to] : {std::pair(&own_, &honest_), std::pair(&honest_, &own_)}) {
      Guarded& source = allocate(size, honest_byte);
      Guarded& target = allocate(size, hidden);
      post({.operation = Operation::send, .memory = {&source}, .honest = true}, [&](void* context) {
        const Bytes bytes = source.bytes();
        return queue_send(from->engine, other_of(*from), honest_tag, {&bytes, 1},
                          {.context = context});
      });
      post({.operation = Operation::receive, .memory = {&target}, .fills = true, .honest = true},
           [&](void* context) {
             return post_receive(engine::DirectCaller{&to->engine}, engine::word_of(other_of(*to)),
                                 honest_tag, target.bytes(), {.context = context});
           });
    }
    for (const wire::Verb verb : {wire::Verb::write, wire::Verb::read}) {
      const bool reads = verb == wire::Verb::read;
      Guarded& local = allocate(size, reads ? hidden : honest_byte);
      auto job = std::make_unique<engine::RmaOp>();
      job->verb = verb;
      job->here = job->there = test::stretch_layout(0, size);
      use_buffer(*job, local.bytes());
      post({.operation = reads ? Operation::read : Operation::write,
            .memory = {&local},
            .fills = reads,
            .honest = true},
           [&](void* context) {
             return post_rma(honest_.engine, honest_remote_, std::move(job), {.context = context});
           });
    }
  }

  // With `vanish`, the fuzzer's links fail first, and that alone has to end its channels.
  void finish(bool vanish) {
    honest_stopped = false;
    advance({});
    give_honest_work(700);
    const auto is_open = [](const Ticket& ticket) { return ticket.honest && !ticket.ended; };
    for (int passes = 0; std::ranges::any_of(tickets, is_open); ++passes) {
      check(passes < 1000, "the honest peer's work does not end");
      pass();
    }
    for (int passes = 0; vanish && own_.engine.channels > 1; ++passes) {
      check(passes < 100, "a channel outlives its links, its lease and the peer timeout");
      pass([&](rail::Sink& sink) {
        for (FakeLink& link : own_.rail.links) {
          if (!link.has_twin) link.lose(sink, rail::Loss::broken);
        }
      });
      advance(std::max<Duration>(std::chrono::milliseconds(200), end_of_grants() - clock_));
    }
    check(own_.engine.peers.find(honest_peer_)->status == Status::ok, "the honest peer failed");
    path.set_stopped(false);
    close(own_);
    close(honest_);
    check(std::ranges::all_of(tickets, &Ticket::ended), "an operation never completed");
    for (Guarded& memory : memory_) memory.verify();
    for (Exposed& each : exposed) verify(each);
    check(device.pins == 0, "a pin leaked");
  }

  FakeDevice device;
  FakePath path;
  std::deque<Ticket> tickets;
  bool honest_stopped = false;

 private:
  std::deque<Guarded> memory_;
  const rail::Traits traits_;
  Time clock_{};
  Actor own_;
  Actor honest_;
  LeaseWatch leases_{own_.engine};

 public:
  std::vector<Exposed> exposed;

 private:
  static wire::AddressInfo own_card(bool shm) {
    wire::AddressInfo info = card_of(own_identity);
    info.shm = shm;
    info.port = 1;
    return info;
  }

  Peer other_of(const Actor& actor) const { return &actor == &own_ ? honest_peer_ : own_peer_; }

  void expose(Access access, std::initializer_list<std::size_t> sizes,
              const RegionOptions& options) {
    Exposed& made = exposed.emplace_back();
    made.fill = memory::allows(access, Access::read) ? ~plain : hidden;
    std::vector<Bytes> buffers;
    for (const std::size_t size : sizes)
      buffers.push_back(made.memory.emplace_back(&allocate(size, made.fill))->bytes());
    made.region = own_.regions.expose(buffers, access, options);
  }

  void meet_honest_peer() {
    const Bytes bytes = allocate(4096, honest_byte).bytes();
    const auto region = own_.regions.expose({&bytes, 1}, Access::read_write, {});
    honest_peer_ = add_peer(own_.engine, wire::encode(honest_.engine.options.info));
    own_peer_ = add_peer(honest_.engine, wire::encode(own_.engine.options.info));
    honest_remote_ = import_key(honest_.engine, own_peer_, region->key);
    need_channel(honest_.engine, *honest_.engine.peers.find(own_peer_));
    while (pass()) {
    }
  }

  // While no lease holds, whatever the fuzzer's links do must leave the regions as they are. The
  // last region is left out, since the application's own reads land there too.
  void watch_leases(const std::function<void(rail::Sink&)>& act) {
    const auto for_each_buffer = [&](auto visit) {
      for (const Exposed& each : std::span(exposed).first(exposed.size() - 1)) {
        if (each.revoked || !memory::allows(each.region->descriptor.key.access, Access::write))
          continue;
        for (Guarded* const memory : each.memory) visit(memory->bytes(), each.fill);
      }
    };
    leases_.forget_ended_channels();
    const Time start = clock_;
    if (!leases_.any_lease_at(start)) for_each_buffer(fill);
    act(leases_);
    if (leases_.any_lease_at(start)) return;
    for_each_buffer([](ConstBytes bytes, std::byte value) {
      check(is_all(bytes, value), "bytes of an ask landed with no lease");
    });
  }

  // When the last lease is over that the engine under test has granted on a live channel.
  [[nodiscard]] Time end_of_grants() const {
    Time end{};
    for (std::uint32_t index = 0; index < own_.engine.peers.slots(); ++index) {
      if (const auto& channel = own_.engine.peers.at(index).channel)
        end = std::max(end, channel->rma.lease_out.over_at);
    }
    return end;
  }

  bool pass_of(engine::Engine& engine) {
    std::array<Completion, 4> output;
    open_output(engine, output);
    bool worked = engine::progress(engine, output.size());
    if (engine::next_deadline(engine) <= engine.now) {
      engine::run_timers(engine);
      worked |= engine::progress(engine, output.size());
    }
    for (std::uint32_t count = 0; (count = close_output(engine)) != 0;
         open_output(engine, output)) {
      for (const Completion& completion : std::span(output).first(count)) take(completion);
    }
    if (!engine.events.empty()) take_events(engine);
    return worked;
  }

  void take(const Completion& completion) {
    const Operation operation = completion.operation;
    check(completion.message_bytes <= PTRDIFF_MAX, "a completion has an impossible length");
    if (operation == Operation::notification || operation == Operation::event ||
        operation == Operation::loss) {
      return;
    }
    check(completion.context != nullptr, "a completion belongs to no operation");
    Ticket& ticket = *static_cast<Ticket*>(completion.context);
    check(!ticket.ended, "an operation completed twice");
    check(!ticket.honest || completion.status == Status::ok,
          "work with the honest peer ended with {}", to_string(completion.status));
    if (ticket.operation == Operation::release && operation != Operation::release)
      return take_part(ticket, completion);
    check(ticket.unfenced_parts == 0, "a buffer was released before its parts were quiet");
    check(operation == (ticket.unfenced ? Operation::quiet : ticket.operation),
          "a completion is of the wrong kind");
    if (!ticket.unfenced && completion.status == Status::unfenced) {
      ticket.unfenced = true;
      return;
    }
    const bool whole = completion.status == Status::ok || completion.status == Status::truncated;
    if (ticket.fills && whole && !ticket.unfenced) check_filled(ticket, completion.bytes);
    end(ticket);
  }

  static void end(Ticket& ticket) {
    ticket.ended = true;
    for (Guarded* const memory : ticket.memory) memory->reuse();
  }

  static void check_filled(const Ticket& ticket, std::size_t left) {
    for (Guarded* const memory : ticket.memory) {
      const Bytes bytes = memory->bytes();
      const std::size_t used = std::min(left, bytes.size());
      check(ticket.honest ? is_all(bytes, honest_byte) : !has_hidden(bytes.first(used)),
            "an operation succeeded without all its bytes");
      check(is_all(bytes.subspan(used), hidden), "bytes landed past the end of a message");
      left -= used;
    }
    check(left == 0, "a completion counts more bytes than its buffer has");
  }

  static void take_part(Ticket& many, const Completion& part) {
    if (part.operation == Operation::quiet) --many.unfenced_parts;
    if (part.status == Status::unfenced) ++many.unfenced_parts;
    if (part.status != Status::ok && part.status != Status::truncated) return;
    const Bytes bytes = many.memory[0]->bytes();
    const auto offset = static_cast<std::size_t>(part.buffer - bytes.data());
    check(offset <= bytes.size() && part.bytes <= bytes.size() - offset &&
              !has_hidden(bytes.subspan(offset, part.bytes)),
          "a message is not whole in its buffer");
  }

  void close(Actor& actor) {
    engine::Engine& engine = actor.engine;
    begin_close(engine);
    for (int passes = 0; passes < 3; ++passes) pass();
    abandon_channels(engine);
    advance(std::chrono::hours(2));  // longer than any lease
    pass();
    engine.ops.for_each_live([](const engine::Op& op) {
      check(false, "an op leaked in state {}", static_cast<int>(op.state));
    });
    check(engine.channels == 0 && engine.wireup.stranger_count == 0 && engine.timers.empty() &&
              engine.rma.leasing.empty() && engine.bulk.quiescing.empty(),
          "a channel, a stranger, a timer, a lease or a fence is left");
    for (const FakeLink& link : actor.rail.links) check(link.closed, "a link is left open");
    for (const rail::Traffic& traffic : actor.rail.traffic)
      check(traffic.links == 0 && traffic.suspects == 0, "links are still counted");
  }

  void verify(Exposed& each) {
    const Access access = each.region->descriptor.key.access;
    const RegionCounts counts = own_.regions.counts(*each.region);
    check((counts.reads == 0 || memory::allows(access, Access::read)) &&
              (counts.writes == 0 || memory::allows(access, Access::write)) &&
              (counts.atomics == 0 || memory::allows(access, Access::atomic)),
          "a region served what its rights forbid");
    for (Guarded* const memory : each.memory) {
      check(each.revoked || memory::allows(access, Access::write) ||
                is_all(memory->bytes(), each.fill),
            "bytes landed in a region that may not be written");
    }
    own_.regions.revoke(each.region);
    check(own_.regions.quiet(*each.region), "a lease on a region leaked");
  }

  Peer honest_peer_;  // as the engine under test knows it
  Peer own_peer_;     // and the other way round
  Remote honest_remote_;
};

}  // namespace polyrail::fuzz
