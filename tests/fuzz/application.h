// The program above the engine under test. It keeps the rules, and its calls follow the input.
#pragma once

#include <numeric>

#include "engine/one_sided.h"
#include "engine/paths.h"
#include "engine/rma/notifications.h"
#include "engine/rma/revocation.h"
#include "fuzz/stage.h"
#include "support/layouts.h"

namespace polyrail::fuzz {

// Mostly near the limits of frames and chunks, and now and then enough to be lent or shared.
inline std::size_t pick_size(Input& input) {
  if (input.one_in(16))
    return (input.one_in(4) ? 128U << 10U : 32U << 10U) + (32 * input.below(256));
  return input.below(input.pick<std::size_t>({40, 600, 3000}));
}

// A key to the region that the fuzzer pretends to have.
inline Buffer rogue_key(Input& input) {
  return wire::encode_key(
      {.id = 7,
       .generation = 1,
       .access = Access::all,
       .counted = input.one_in(2),
       .places = {{.address = 4096, .length = 1000}, {.address = 8192, .length = 1U << 20U}}});
}

class Application {
 public:
  Application(Stage& stage, const wire::AddressInfo& rogue)
      : stage_(stage), engine_(stage.engine()), address_(wire::encode(rogue)) {}

  void act(Input& input) {
    if (input.one_in(4)) return meddle(input);
    switch (input.below(3)) {
      case 0:
        return receive(input);
      case 1:
        return send(input);
      default:
        return transfer(input);
    }
  }

 private:
  // Afresh, if it has failed or was removed.
  Peer peer() {
    const engine::PeerRecord* const record = engine_.peers.find(peer_);
    if (record != nullptr && record->status == Status::ok) return peer_;
    try {
      peer_ = add_peer(engine_, address_);
    } catch (const Error&) {
      // A stranger has taken its identity first.
    }
    return peer_;
  }

  static Tag pick_tag(Input& input) { return input.one_in(4) ? untagged : Tag(input.below(2)); }

  std::vector<Bytes> allocate(Input& input, Ticket& ticket, std::size_t count) {
    std::vector<Bytes> parts;
    while (parts.size() < count) {
      Guarded& memory = stage_.allocate(pick_size(input), ticket.fills ? hidden : plain);
      parts.push_back(ticket.memory.emplace_back(&memory)->bytes());
    }
    return parts;
  }

  void receive(Input& input) {
    const bool many = input.one_in(6);
    Ticket ticket{.operation = Operation::receive, .fills = true};
    const std::vector<Bytes> parts = allocate(input, ticket, !many && input.one_in(6) ? 3 : 1);
    engine::Target target{.buffer = parts[0], .min_free = many ? 1 + input.below(64) : 0};
    if (parts.size() > 1) target = {.buffer = {}, .parts = parts};
    if (many) ticket = {.operation = Operation::release, .memory = ticket.memory};
    const Peer from = input.one_in(3) ? any_peer : peer();
    const Tag tag = pick_tag(input);
    const std::uint64_t ignore = input.below(2);
    stage_.post(ticket, [&](void* context) {
      if (many || claims_.empty())
        return post_receive(engine_, from, tag, target, {.context = context, .ignore = ignore});
      const Claim claim = claims_.back();
      claims_.pop_back();
      return receive_claimed(engine_, claim, target, {.context = context});
    });
  }

  void send(Input& input) {
    Ticket ticket{.operation = Operation::send};
    const std::vector<Bytes> parts = allocate(input, ticket, input.one_in(6) ? 3 : 1);
    const Tag tag = pick_tag(input);
    const auto level = static_cast<Level>(input.below(3));
    stage_.post(ticket, [&](void* context) {
      return queue_send(engine_, peer(), tag, parts, {.context = context, .level = level});
    });
  }

  Remote pick_remote(Input& input) {
    const Peer owner = peer();
    if (owner != imported_from_ || input.one_in(4)) {
      imported_from_ = owner;
      if (engine_.peers.find(owner) == nullptr) return {};
      remote_ = input.one_in(2) ? import_id(engine_, owner, 7)
                                : import_key(engine_, owner, rogue_key(input));
    }
    return remote_;
  }

  void transfer(Input& input) {
    auto job = std::make_unique<engine::RmaOp>();
    job->verb = static_cast<wire::Verb>(input.below(5) / 2);
    const bool atomic = job->verb == wire::Verb::atomic;
    Ticket ticket{.operation = job->verb == wire::Verb::write ? Operation::write
                               : atomic                       ? Operation::atomic
                                                              : Operation::read};
    std::size_t size = atomic ? 8 : pick_size(input);
    const std::size_t page = !atomic && size >= 64 && input.one_in(3) ? 8 + input.below(56) : 0;
    if (page != 0) size -= size % page;
    job->here = job->there = test::stretch_layout(0, size);
    if (page != 0) {
      std::vector<std::uint32_t> pages(size / page);
      std::iota(pages.rbegin(), pages.rend(), 0);
      job->here = job->there = test::paged_layout(pages, {.page_bytes = page}, {});
    }
    if (!atomic && input.one_in(4)) {
      job->region = stage_.exposed.back().region;
      job->space = job->region->descriptor.parts;
    } else {
      ticket.fills = job->verb != wire::Verb::write;
      Guarded& memory = stage_.allocate(size, ticket.fills ? hidden : plain);
      use_buffer(*job, ticket.memory.emplace_back(&memory)->bytes());
    }
    TransferOptions options{.fence = input.one_in(8)};
    if (input.one_in(3)) options.notify = 1;
    const Remote remote = pick_remote(input);
    stage_.post(ticket, [&](void* context) {
      options.context = context;
      if (page != 0 || job->region) return post_rma(engine_, remote, std::move(job), options);
      const Bytes local = ticket.memory[0]->bytes();
      const engine::DirectCaller caller{&engine_};
      if (job->verb == wire::Verb::write)
        return engine::post_copy<wire::Verb::write>(caller, local, remote, 0, options);
      if (!atomic) return engine::post_copy<wire::Verb::read>(caller, local, remote, 0, options);
      // Adding zero leaves the peer's memory as plain as it was.
      const std::array<std::byte, 8> zero{};
      return post_addition(caller, {.operands = zero, .previous = local}, remote, 0, options);
    });
  }

  void meddle(Input& input) {
    switch (input.below(14)) {
      case 0:
        return stage_.post({.operation = Operation::notify}, [&](void* context) {
          return post_notification(engine_, peer(), 1, {.context = context});
        });
      case 1:
        return stage_.post({.operation = Operation::flush}, [&](void* context) {
          return post_flush(engine_, input.one_in(2) ? any_peer : peer(), context);
        });
      case 2:
        return revoke(input.pick(stage_.exposed));
      case 3:
        return stage_.give_honest_work(input.below(4096));
      case 4:
        queue_inject(engine_, peer(), pick_tag(input), Buffer(input.byte(), plain), {});
        break;
      case 5:
      case 6:
        claim(input);
        break;
      case 7:
        if (input.one_in(2)) remove_peer(engine_, peer_);
        break;
      case 8:
        hold_notifications(engine_, input.one_in(2));
        stage_.device.refuses = input.one_in(2);
        break;
      case 9:
        // This is what looks a region up, on a link with no direct path.
        path_of_rma(engine_, pick_remote(input), wire::Verb::read, 1U << 16U, 1,
                    2 + (2 * input.below(2)));
        break;
      default:
        cancel(input);
    }
    engine::settle(engine_);
  }

  void claim(Input& input) {
    Message message;
    message.status =
        peek(engine_, any_peer, pick_tag(input), {.ignore = 1, .claim = true}, message);
    if (!message) return;
    check(message.bytes <= PTRDIFF_MAX, "a message is longer than the limit");
    if (input.one_in(3)) {
      discard(engine_, message.claim);
    } else {
      claims_.push_back(message.claim);
    }
  }

  void revoke(Exposed& exposed) {
    if (std::exchange(exposed.revoked, true)) return;
    stage_.post({.operation = Operation::revoke, .memory = exposed.memory},
                [&](void* context) { return post_revocation(engine_, exposed.region, context); });
  }

  void cancel(Input& input) {
    std::vector<const Ticket*> open;
    for (const Ticket& ticket : stage_.tickets) {
      if (!ticket.ended && !ticket.honest) open.push_back(&ticket);
    }
    if (open.empty()) return;
    engine::Op* const op = find_request(engine_, input.pick(open)->request.id);
    check(op != nullptr, "an operation has gone without a completion");
    engine::cancel(engine_, *op, input.one_in(2));
  }

  Stage& stage_;
  engine::Engine& engine_;
  const Buffer address_;
  Peer peer_;
  Peer imported_from_;
  Remote remote_;
  std::vector<Claim> claims_;
};

}  // namespace polyrail::fuzz
