// The ordinary course of a short one-sided operation on mapped memory: it runs within the call that
// posts it. An operation gets an RmaOp only if it has to wait, or fails here, which changes nothing
// at the target.
//
// Each kind of work below is one stretch on either side. It can run through a window, fill a short
// request, or describe itself in an RmaOp.
#pragma once

#include "engine/core/completions.h"
#include "engine/rma/completion.h"
#include "engine/rma/direct.h"
#include "engine/rma/imports.h"
#include "engine/rma/initiator.h"

namespace polyrail::engine {

template <wire::Verb Verb>
struct CopyWork {
  static constexpr wire::Verb verb = Verb;
  static constexpr bool writes = Verb == wire::Verb::write;

  Bytes local;

  [[nodiscard]] std::size_t bytes() const noexcept { return local.size(); }
  [[nodiscard]] static MappedUse use() noexcept { return mapped_use(verb, false); }
  [[nodiscard]] Effect effect() const noexcept {
    return {.bytes = bytes(), .sent = writes ? bytes() : 0, .received = writes ? 0 : bytes()};
  }

  [[gnu::always_inline]] bool run(const rail::Window& window, std::byte* far) const noexcept {
    if constexpr (writes) {
      return window.change_and_count(verb, [&] { copy_bytes(far, local.data(), bytes()); });
    }
    const rail::CopyResult result = window.read([&] {
      copy_bytes(local.data(), far, bytes());
      return rail::CopyResult::done;
    });
    return result == rail::CopyResult::done && window.count(verb) == rail::CopyResult::done;
  }

  [[nodiscard]] static memory::Arithmetic arithmetic() noexcept { return {}; }
  [[nodiscard]] Bytes reply() const noexcept { return writes ? Bytes() : local; }
  void write_inputs(std::byte* to) const noexcept { copy_bytes(to, local.data(), effect().sent); }

  void describe(RmaOp& rma) const noexcept {
    rma.here.piece_bytes = bytes();
    use_buffer(rma, local);
  }
};

// The Atomic has been found valid. With `OneWord`, it adds to a single 64-bit integer.
template <bool OneWord>
struct AtomicWork {
  static constexpr wire::Verb verb = wire::Verb::atomic;

  const Atomic* atomic;

  [[nodiscard]] memory::Arithmetic arithmetic() const noexcept {
    if (OneWord) return {.op = AtomicOp::add, .type = AtomicType::uint64};
    return {.op = atomic->op, .type = atomic->type};
  }
  [[nodiscard]] std::size_t bytes() const noexcept {
    if (OneWord) return sizeof(std::uint64_t);
    return arithmetic().inputs() != 0 ? atomic->operands.size() : atomic->previous.size();
  }
  [[nodiscard]] MappedUse use() const noexcept {
    return mapped_use(verb, !atomic->previous.empty());
  }
  [[nodiscard]] Effect effect() const noexcept {
    return {.bytes = bytes(),
            .sent = arithmetic().inputs() * bytes(),
            .received = atomic->previous.size()};
  }

  // Whether a previous value would be stored over part of this input before that has been read.
  [[nodiscard]] bool overtakes(ConstBytes input) const noexcept {
    const std::uint64_t ahead =
        memory::address_of(atomic->previous.data()) - memory::address_of(input.data());
    return !atomic->previous.empty() && ahead != 0 && ahead < input.size();
  }

  // A mapping starts on a page, so a value is aligned here if it is at its owner's.
  [[gnu::always_inline]] bool run(const rail::Window& window, std::byte* far) const noexcept {
    if ((memory::address_of(far) & (arithmetic().value_bytes() - 1)) != 0) return false;
    // An RmaOp has its own copy of the inputs.
    if (!OneWord && (overtakes(atomic->operands) || overtakes(atomic->expected))) return false;
    return window.change_and_count(verb, [&] {
      memory::Operands operands{
          .given = atomic->operands.data(),
          .expected = atomic->expected.data(),
          .previous = atomic->previous.empty() ? nullptr : atomic->previous.data()};
      if constexpr (OneWord) {
        memory::apply_aligned<std::uint64_t>(arithmetic().op, {far, bytes()}, operands);
      } else {
        memory::apply(arithmetic(), {far, bytes()}, operands);
      }
    });
  }

  [[nodiscard]] Bytes reply() const noexcept { return atomic->previous; }
  void write_inputs(std::byte* to) const noexcept {
    for (const ConstBytes input : {atomic->operands, atomic->expected}) {
      copy_bytes(to, input.data(), input.size());
      to += input.size();
    }
  }

  void describe(RmaOp& rma) const {
    rma.arithmetic = arithmetic();
    rma.keep_operands(atomic->operands, atomic->expected);
    rma.here.piece_bytes = atomic->previous.size();
    use_buffer(rma, atomic->previous);
  }
};

// Does work of at least one byte, if that lies within the import's current part and need not wait.
// A fenced notification has to look at earlier failures, so it always waits its turn.
template <typename Work>
[[gnu::always_inline]] inline bool run_at_once(const Engine& engine, const Import& import,
                                               std::uint64_t at, Work work, bool fence,
                                               bool notifies) noexcept {
  const MappedPart& part = import.part;
  const std::uint64_t offset = at - part.start;
  std::uint64_t end = 0;
  if (__builtin_add_overflow(offset, work.bytes(), &end) || end > part.length_for[work.use()])
      [[unlikely]]
    return false;
  const Channel& channel = *part.channel;
  if (!channel.rma.pending.empty() || is_held_back(channel, fence, notifies) ||
      (fence && notifies) || !may_go_direct(channel, Work::verb) || !engine.ops.has_spare())
      [[unlikely]] {
    return false;
  }
  return work.run(*import.window, part.base + offset);
}

// Follows a run_at_once() that has done the work. A notification may leave work for settle().
template <typename Work>
[[gnu::always_inline]] inline Request complete_at_once(Engine& engine, const Import& import,
                                                       Work work, const TransferOptions& options,
                                                       bool notifies) noexcept {
  Channel& channel = *import.part.channel;
  ++channel.rma.tally.succeeded[static_cast<std::size_t>(Work::verb)];
  channel.rma.notifications_out += notifies ? 1 : 0;
  // The op comes first, since the end of a channel may use the spare one up.
  const bool silent = options.silent || options.silent_at_once;
  Op* const op = notifies || !silent ? &engine.ops.acquire_spare() : nullptr;
  Status status = Status::ok;
  const auto announce = [&] {
    announce_direct(engine, channel, *channel.stream.traffic, *import.descriptor, work.effect(),
                    notifies ? options.notify : std::nullopt);
  };
  attempt(announce, [&](Status failure, const char* why) {
    end_channel(engine, channel, status = failure, why);
  });
  count_end(options.counter, status);
  if (op == nullptr) return {.status = Status::ok};
  const Operation operation = operation_of(Work::verb);
  if (notifies) {
    describe_rma(*op, import.peer, operation, work.bytes(), options);
  } else {
    describe_rma(*op, import.peer, operation, work.bytes(), {.context = options.context});
  }
  const Request request{.id = op->id(), .status = Status::ok};
  if (status == Status::ok) [[likely]] {
    publish(engine, *op);
  } else {
    complete(engine, *op, status);
  }
  return request;
}

}  // namespace polyrail::engine
