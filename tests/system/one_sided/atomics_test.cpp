// Atomics: their arithmetic, their order, and that nobody's update is lost.
#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

template <typename Value>
using Bits = std::conditional_t<sizeof(Value) == 4, std::uint32_t, std::uint64_t>;

template <typename Value>
Value model(AtomicOp op, Value value, Value operand, Value expected) {
  const auto bits = [](Value each) { return std::bit_cast<Bits<Value>>(each); };
  switch (op) {
    case AtomicOp::add:
      if constexpr (std::is_floating_point_v<Value>) return value + operand;
      return std::bit_cast<Value>(bits(value) + bits(operand));
    case AtomicOp::min:
      return operand < value ? operand : value;
    case AtomicOp::max:
      return operand > value ? operand : value;
    case AtomicOp::bit_and:
      return std::bit_cast<Value>(bits(value) & bits(operand));
    case AtomicOp::bit_or:
      return std::bit_cast<Value>(bits(value) | bits(operand));
    case AtomicOp::bit_xor:
      return std::bit_cast<Value>(bits(value) ^ bits(operand));
    case AtomicOp::swap:
      return operand;
    case AtomicOp::compare_swap:
      return bits(value) == bits(expected) ? operand : value;
    case AtomicOp::load:
      break;
  }
  return value;
}

// One operation on every pair of a type's awkward values. Each buffer has an odd byte in front.
struct Table {
  AtomicType type;
  AtomicOp op;
  std::size_t width;
  Buffer before{1}, operands{1}, expected{1}, after{1};
};

template <typename Value>
Table table_for(AtomicOp op) {
  using Limits = std::numeric_limits<Value>;
  std::vector<Value> values{0, 1, 3, 100, static_cast<Value>(-2), Limits::max(), Limits::lowest()};
  if constexpr (std::is_floating_point_v<Value>) {
    values.insert(values.end(), {Value{0.25}, Limits::infinity(), Limits::quiet_NaN()});
    if (op == AtomicOp::compare_swap) values.push_back(-Value{0});
  }
  Table table{atomic_type_of<Value>, op, sizeof(Value)};
  const auto append = [](Buffer& buffer, Value value) {
    buffer.resize(buffer.size() + sizeof value);
    std::memcpy(&buffer[buffer.size() - sizeof value], &value, sizeof value);
  };
  for (const Value value : values) {
    for (const Value other : values) {
      const Value operand = op == AtomicOp::compare_swap ? 42 : other;
      append(table.before, value);
      append(table.operands, operand);
      append(table.expected, other);
      append(table.after, model(op, value, operand, other));
    }
  }
  return table;
}

std::vector<Table> every_table() {
  using enum AtomicOp;
  std::vector<Table> tables;
  for (const AtomicOp op : {add, min, max, bit_and, bit_or, bit_xor, swap, compare_swap, load}) {
    tables.insert(tables.end(), {table_for<std::int32_t>(op), table_for<std::uint32_t>(op),
                                 table_for<std::int64_t>(op), table_for<std::uint64_t>(op)});
    if (op != bit_and && op != bit_or && op != bit_xor) {
      tables.insert(tables.end(), {table_for<float>(op), table_for<double>(op)});
    }
  }
  return tables;
}

template <typename Value>
std::atomic_ref<Value> value_at(Bytes bytes, std::size_t at) {
  return std::atomic_ref(*reinterpret_cast<Value*>(&bytes[at]));
}

WAY_SUITE(Atomics, every_way());

TEST_P(Atomics, EveryOperationOnEveryTypeMatchesAPlainModelSinglyAndSideBySide) {
  run([](Party& me, Other& owner) {
    const std::vector<Table> tables = every_table();
    constexpr std::size_t slot = kib;
    Buffer before = pattern(tables.size() * slot, 1);
    Buffer after = before;
    for (std::size_t i = 0; i < tables.size(); ++i) {
      std::copy(tables[i].before.begin() + 1, tables[i].before.end(), &before[i * slot]);
      std::copy(tables[i].after.begin() + 1, tables[i].after.end(), &after[i * slot]);
    }
    const Target target = owner.expose(before.size());

    for (const bool singly : {true, false}) {
      ASSERT_EQ(me.outcome(me.endpoint.write(before, target.remote, 0)), Status::ok);
      std::vector<Buffer> previous;
      for (const Table& table : tables) {
        const std::size_t start = previous.size() * slot;
        const std::size_t size = table.before.size() - 1;
        const std::size_t step = singly ? table.width : size;
        const Bytes into = previous.emplace_back(size + 1);
        for (std::size_t at = 0; at < size; at += step) {
          Buffer operands(&table.operands[at], &table.operands[at + step] + 1);
          Buffer expected(&table.expected[at], &table.expected[at + step] + 1);
          Atomic atomic{.op = table.op, .type = table.type, .previous = into.subspan(at + 1, step)};
          if (table.op != AtomicOp::load) atomic.operands = Bytes(operands).subspan(1);
          if (table.op == AtomicOp::compare_swap) atomic.expected = Bytes(expected).subspan(1);
          ASSERT_TRUE(me.endpoint.atomic(target.remote, start + at, atomic, {.silent = true}));
          fill(operands, 2);
          fill(expected, 2);
        }
      }
      ASSERT_EQ(me.outcome(me.endpoint.flush(me.peer)), Status::ok);
      Buffer found(after.size());
      ASSERT_EQ(me.outcome(me.endpoint.read(found, target.remote, 0)), Status::ok);
      for (std::size_t i = 0; i < tables.size(); ++i) {
        SCOPED_TRACE(testing::Message() << "op " << static_cast<int>(tables[i].op) << " on type "
                                        << static_cast<int>(tables[i].type));
        EXPECT_TRUE(previous[i] == tables[i].before);
        EXPECT_EQ(std::memcmp(&found[i * slot], &after[i * slot], slot), 0);
      }
    }
  });
}

TEST_P(Atomics, TheTypedCallsAndTheLongestArrayWork) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose(max_atomic_bytes);
    const Remote remote = target.remote;
    double previous = -1;
    const Completion done =
        me.finish(endpoint.atomic(remote, 8, AtomicOp::add, 1.5, &previous, {.context = &me}));
    EXPECT_EQ(done.status, Status::ok);
    EXPECT_EQ(done.operation, Operation::atomic);
    EXPECT_EQ(done.context, &me);
    EXPECT_EQ(previous, 0);
    EXPECT_EQ(me.outcome(endpoint.compare_swap(remote, 8, 1.5, 4, &previous)), Status::ok);
    EXPECT_EQ(previous, 1.5);
    EXPECT_EQ(me.outcome(endpoint.atomic(remote, 8, AtomicOp::load, 0.0, &previous)), Status::ok);
    EXPECT_EQ(previous, 4);

    owner.fill(target.bytes, 1);
    const Buffer operands = pattern(max_atomic_bytes, 2);
    const Bytes before = me.buffer(max_atomic_bytes);
    const Atomic swap{.op = AtomicOp::swap, .operands = operands, .previous = before};
    EXPECT_EQ(me.outcome(endpoint.atomic(remote, 0, swap)), Status::ok);
    EXPECT_TRUE(holds(before, 1));
    EXPECT_TRUE(owner.holds(target.bytes, 2));
  });
}

// Through a key, an id, and a region that is only partly mapped: so not all take the same path.
TEST_P(Atomics, ToOnePeerApplyInOrder) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(8);
    const Target mixed = owner.import(owner(
        [=](Party& party) { return party.expose(std::array{target.bytes, party.ordinary(8)}); }));
    const std::array remotes{target.remote, mixed.remote, me.endpoint.import(me.peer, target.id)};
    std::vector<std::uint64_t> previous(3000, UINT64_MAX);
    for (std::uint64_t i = 0; i < previous.size(); ++i) {
      ASSERT_TRUE(me.endpoint.atomic(remotes.at((i / 7) % 3), 0, AtomicOp::swap, i + 1,
                                     &previous[i], {.silent = true}));
      if (i % 500 == 499) me.endpoint.poll({});
    }
    EXPECT_EQ(me.outcome(me.endpoint.flush(me.peer)), Status::ok);
    for (std::uint64_t i = 0; i < previous.size(); ++i) ASSERT_EQ(previous[i], i);
  });
}

TEST_P(Atomics, NeedAlignmentAtTheTargetWhateverTheOffset) {
  run([](Party& me, Other& owner) {
    const Bytes theirs = owner([](Party& party) { return party.buffer(64); });
    const Target target = owner.import(owner([=](Party& party) {
      return party.expose(std::array{theirs.subspan(1, 19), theirs.subspan(32)});
    }));
    const auto add = [&](std::uint64_t at, auto operand) {
      return me.completion_of(me.endpoint.atomic(target.remote, at, AtomicOp::add, operand));
    };
    for (const std::uint64_t at : {0, 1, 4, 8, 20}) {
      EXPECT_EQ(add(at, std::uint32_t{1}), Status::misaligned) << "at " << at;
    }
    EXPECT_EQ(add(3, std::uint64_t{1}), Status::misaligned);
    EXPECT_EQ(add(3, 1.0), Status::misaligned);
    // The second of these starts well, but lies in two buffers.
    const std::array<std::uint64_t, 2> two{1, 1};
    EXPECT_EQ(me.completion_of(me.endpoint.atomic(target.remote, 7,
                                                  {.operands = std::as_bytes(std::span(two))})),
              Status::misaligned);
    EXPECT_TRUE(owner.blank(theirs));

    EXPECT_EQ(add(3, std::uint32_t{1}), Status::ok);
    EXPECT_EQ(add(19, std::uint64_t{2}), Status::ok);
    Buffer model(64);
    model[4] = std::byte{1};
    model[32] = std::byte{2};
    EXPECT_TRUE(owner.equals(theirs, model));
  });
}

WAY_SUITE(Contention, remote_routes());

TEST_P(Contention, BetweenTwoInitiatorsAndTheOwnerLosesNoUpdate) {
  static constexpr std::uint64_t count = sanitized ? 1000 : 10'000;
  run([](Party& me, Other& first, Other& second) {
    const Target target = me.expose(me.buffer(24));
    const auto add = [=](Party& party) {
      const Remote remote = party.import(target);
      const TransferOptions silent{.silent = true};
      for (std::uint64_t i = 0; i < count; ++i) {
        ASSERT_TRUE(party.endpoint.atomic(remote, 0, AtomicOp::add, 1UL, nullptr, silent));
        ASSERT_TRUE(party.endpoint.atomic(remote, 8, AtomicOp::add, 1.0, nullptr, silent));
        ASSERT_TRUE(party.endpoint.atomic(remote, 16, AtomicOp::add, 1U, nullptr, silent));
        if (i % 1000 == 999) {
          ASSERT_EQ(party.outcome(party.endpoint.flush(party.peer)), Status::ok);
        }
      }
    };
    first.start(add);
    second.start(add);
    std::uint64_t total = 2 * count;
    while (!first.process->line().ready() || !second.process->line().ready()) {
      for (int i = 0; i < 100; ++i, ++total) {
        ++value_at<std::uint64_t>(target.bytes, 0);
        value_at<double>(target.bytes, 8) += 1;
        ++value_at<std::uint32_t>(target.bytes, 16);
      }
    }
    first.join();
    second.join();
    EXPECT_EQ(value_at<std::uint64_t>(target.bytes, 0), total);
    EXPECT_EQ(value_at<double>(target.bytes, 8), static_cast<double>(total));
    EXPECT_EQ(value_at<std::uint32_t>(target.bytes, 16), static_cast<std::uint32_t>(total));
  });
}

}  // namespace
}  // namespace polyrail::test
