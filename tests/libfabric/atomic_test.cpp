// fi_atomic(3): each operation on each type against its definition, and the forms of the calls.
#include <array>
#include <atomic>
#include <cstring>
#include <numeric>

#include "libfabric/rig.h"

namespace polyrail::test {
namespace {

using testing::ElementsAre;

OVER_EACH_RAIL(Atomics);

constexpr std::uint64_t key = 77;
constexpr std::uint64_t applied = FI_ATOMIC | FI_WRITE;
constexpr std::uint64_t fetched = FI_ATOMIC | FI_READ;

template <typename Value>
std::optional<Value> defined(fi_op op, Value target, Value operand) {
  if (op == FI_MIN) return std::min(target, operand);
  if (op == FI_MAX) return std::max(target, operand);
  if (op == FI_SUM) return target + operand;
  if (op == FI_ATOMIC_READ) return target;
  if (op == FI_ATOMIC_WRITE) return operand;
  if constexpr (std::is_integral_v<Value>) {
    if (op == FI_BOR) return target | operand;
    if (op == FI_BAND) return target & operand;
    if (op == FI_BXOR) return target ^ operand;
  }
  return std::nullopt;
}

template <typename Value>
void check_operations(Node& origin, const Node& target, fi_datatype type) {
  using Values = std::array<Value, 3>;
  const Values start{12, static_cast<Value>(-5), 7};
  const Values operands{10, 3, static_cast<Value>(-9)};
  Values memory{};
  const auto region = target.expose(std::as_writable_bytes(std::span(memory)), key);
  const auto reset = [&] {
    memory = start;
    target.progress();  // orders it for the thread sanitizer
  };
  for (int number = FI_MIN; number <= FI_ATOMIC_WRITE; ++number) {
    const auto op = static_cast<fi_op>(number);
    SCOPED_TRACE(testing::Message() << "type " << type << ", operation " << op);
    std::size_t count = 0;
    const bool offered = defined<Value>(op, 0, 0).has_value();
    ASSERT_EQ(fi_fetch_atomicvalid(origin.ep(), type, op, &count), offered ? 0 : -FI_EOPNOTSUPP);
    if (!offered) continue;
    Values expected{};
    for (std::size_t index = 0; index < 3; ++index)
      expected[index] = *defined(op, start[index], operands[index]);

    reset();
    Values before{};
    origin.post(fi_fetch_atomic, op == FI_ATOMIC_READ ? nullptr : operands.data(), 3, nullptr,
                before.data(), nullptr, origin.peer, 0, key, type, op, context(1));
    origin.done(context(1), fetched);
    EXPECT_EQ(before, start);
    EXPECT_EQ(memory, expected);

    ASSERT_EQ(fi_atomicvalid(origin.ep(), type, op, &count) == 0, op != FI_ATOMIC_READ);
    if (op == FI_ATOMIC_READ) continue;
    reset();
    origin.post(fi_atomic, operands.data(), 3, nullptr, origin.peer, 0, key, type, op, context(1));
    origin.done(context(1), applied);
    EXPECT_EQ(memory, expected);
  }
  reset();
  const Values guesses{start[0], 0, start[2]};
  Values before{};
  origin.post(fi_compare_atomic, operands.data(), 3, nullptr, guesses.data(), nullptr,
              before.data(), nullptr, origin.peer, 0, key, type, FI_CSWAP, context(1));
  origin.done(context(1), fetched);
  EXPECT_EQ(before, start);
  EXPECT_THAT(memory, ElementsAre(operands[0], start[1], operands[2]));
}

TEST_P(Atomics, DoWhatTheirDefinitionSays) {
  auto [origin, target] = Pair();
  check_operations<std::int32_t>(origin, target, FI_INT32);
  check_operations<std::uint32_t>(origin, target, FI_UINT32);
  check_operations<std::int64_t>(origin, target, FI_INT64);
  check_operations<std::uint64_t>(origin, target, FI_UINT64);
  check_operations<float>(origin, target, FI_FLOAT);
  check_operations<double>(origin, target, FI_DOUBLE);
}

TEST_P(Atomics, TakeListsOfOperandsAndOfResults) {
  auto [origin, target] = Pair();
  std::array<std::uint32_t, 3> memory{100, 200, 300};
  const auto region = target.expose(std::as_writable_bytes(std::span(memory)), key);
  std::array<std::uint32_t, 4> values{1, 99, 2, 3};
  std::array<std::uint32_t, 4> results{};
  std::array<std::uint32_t, 3> guesses{104, 0, 312};
  const std::array<fi_ioc, 2> operands{{{values.data(), 1}, {&values[2], 2}}};
  std::array<fi_ioc, 2> into{{{results.data(), 2}, {&results[3], 1}}};
  const fi_ioc compared{guesses.data(), 3};
  const fi_rma_ioc there{0, 3, key};
  fi_msg_atomic message{operands.data(), nullptr,    2, origin.peer, &there, 1, FI_UINT32,
                        FI_SUM,          context(1), 0};

  origin.post(fi_atomicv, operands.data(), nullptr, 2, origin.peer, 0, key, FI_UINT32, FI_SUM,
              context(1));
  origin.post(fi_atomicmsg, &message, 0);
  for (int count = 0; count < 2; ++count) origin.done(context(1), applied);
  origin.post(fi_fetch_atomicv, operands.data(), nullptr, 2, into.data(), nullptr, 2, origin.peer,
              0, key, FI_UINT32, FI_SUM, context(1));
  origin.done(context(1), fetched);
  EXPECT_THAT(results, ElementsAre(102, 204, 0, 306));
  origin.post(fi_fetch_atomicmsg, &message, into.data(), nullptr, 2, 0);
  origin.done(context(1), fetched);
  EXPECT_THAT(results, ElementsAre(103, 206, 0, 309));
  origin.post(fi_compare_atomicv, operands.data(), nullptr, 2, &compared, nullptr, 1, into.data(),
              nullptr, 2, origin.peer, 0, key, FI_UINT32, FI_CSWAP, context(1));
  origin.done(context(1), fetched);
  guesses = {0, 208, 0};
  message.op = FI_CSWAP;
  origin.post(fi_compare_atomicmsg, &message, &compared, nullptr, 1, into.data(), nullptr, 2, 0);
  origin.done(context(1), fetched);
  EXPECT_THAT(results, ElementsAre(1, 208, 0, 3));
  EXPECT_THAT(memory, ElementsAre(1, 2, 3));
}

TEST_P(Atomics, ApplyInOrderAlsoWhenInjected) {
  auto [origin, target] = Pair();
  std::uint64_t memory = 0;
  const auto region = target.expose(std::as_writable_bytes(std::span(&memory, 1)), key);
  std::array<std::uint64_t, 200> seen{};
  for (std::uint64_t value = 0; value < seen.size(); ++value) {
    origin.post(fi_inject_atomic, &value, 1, origin.peer, 0, key, FI_UINT64, FI_ATOMIC_WRITE);
    origin.post(fi_fetch_atomic, nullptr, 1, nullptr, &seen[value], nullptr, origin.peer, 0, key,
                FI_UINT64, FI_ATOMIC_READ, context(1));
  }
  for (std::size_t count = 0; count < seen.size(); ++count) origin.done(context(1), fetched);
  EXPECT_TRUE(origin.idle());
  for (std::uint64_t value = 0; value < seen.size(); ++value) ASSERT_EQ(seen[value], value);
}

TEST_P(Atomics, TakeAsManyValuesAsTheQuerySays) {
  auto [origin, target] = Pair();
  fi_atomic_attr limits{};
  must(fi_query_atomic(origin.domain.get(), FI_DOUBLE, FI_SUM, &limits, 0));
  EXPECT_EQ(limits.size, sizeof(double));
  std::vector<double> memory(limits.count + 1);
  std::vector<double> operands(limits.count + 1);
  std::iota(operands.begin(), operands.end() - 1, 0.5);
  const auto region = target.expose(std::as_writable_bytes(std::span(memory)), key);
  EXPECT_EQ(fi_atomic(origin.ep(), operands.data(), limits.count + 1, nullptr, origin.peer, 0, key,
                      FI_DOUBLE, FI_SUM, nullptr),
            -FI_EMSGSIZE);
  origin.post(fi_atomic, operands.data(), limits.count, nullptr, origin.peer, 0, key, FI_DOUBLE,
              FI_SUM, context(1));
  origin.done(context(1), applied);
  EXPECT_EQ(memory, operands);
}

// As MPICH's, on a window of packed structures.
TEST_P(Atomics, NeedNoAlignment) {
  auto [origin, target] = Pair();
  alignas(64) std::array<std::byte, 128> memory{};
  const auto region = target.expose(memory, key);
  for (const std::uint64_t at : {1, 20, 61}) {
    const std::array<std::uint64_t, 2> operands{0x0102'0304'0506'0780, 5};
    std::array<std::uint64_t, 2> values{};
    origin.post(fi_atomic, operands.data(), 2, nullptr, origin.peer, at, key, FI_UINT64, FI_SUM,
                context(1));
    origin.post(fi_fetch_atomic, operands.data(), 2, nullptr, values.data(), nullptr, origin.peer,
                at, key, FI_UINT64, FI_SUM, context(2));
    origin.done(context(1), applied);
    origin.done(context(2), fetched);
    EXPECT_EQ(values, operands) << "at " << at;
    target.progress();  // orders it for the thread sanitizer
    std::memcpy(values.data(), &memory[at], sizeof values);
    EXPECT_THAT(values, ElementsAre(2 * operands[0], 10)) << "at " << at;
  }
}

TEST_P(Atomics, GiveNothingBackFromARegionThatMayOnlyBeWritten) {
  auto [origin, target] = Pair();
  std::uint64_t secret = 40;
  const auto region =
      target.expose(std::as_writable_bytes(std::span(&secret, 1)), key, FI_REMOTE_WRITE);
  const std::uint64_t one = 1;
  std::uint64_t seen = 0;
  for (const fi_op op : {FI_ATOMIC_READ, FI_SUM, FI_ATOMIC_WRITE}) {
    origin.post(fi_fetch_atomic, &one, 1, nullptr, &seen, nullptr, origin.peer, 0, key, FI_UINT64,
                op, context(1));
    origin.failed(context(1), FI_EACCES);
  }
  origin.post(fi_compare_atomic, &one, 1, nullptr, &one, nullptr, &seen, nullptr, origin.peer, 0,
              key, FI_UINT64, FI_CSWAP, context(1));
  origin.failed(context(1), FI_EACCES);
  EXPECT_EQ(seen, 0U);
  origin.post(fi_atomic, &one, 1, nullptr, origin.peer, 0, key, FI_UINT64, FI_SUM, context(1));
  origin.done(context(1), applied);
  EXPECT_EQ(std::atomic_ref(secret).load(), 41U);
}

TEST(Atomic, ThatIsNotOfferedIsRefusedByQueryAndByCall) {
  auto [origin, target] = Pair();
  fid_ep* const ep = origin.ep();
  fi_atomic_attr limits{};
  const auto ask = [&](fi_datatype type, fi_op op, std::uint64_t flags) {
    return fi_query_atomic(origin.domain.get(), type, op, &limits, flags);
  };
  EXPECT_EQ(ask(FI_INT32, FI_CSWAP, FI_COMPARE_ATOMIC), 0);
  EXPECT_EQ(ask(FI_INT32, FI_CSWAP, FI_FETCH_ATOMIC), -FI_EOPNOTSUPP);
  EXPECT_EQ(ask(FI_INT32, FI_SUM, FI_COMPARE_ATOMIC), -FI_EOPNOTSUPP);
  EXPECT_EQ(ask(FI_INT32, FI_MSWAP, FI_COMPARE_ATOMIC), -FI_EOPNOTSUPP);
  EXPECT_EQ(ask(FI_INT8, FI_SUM, 0), -FI_EOPNOTSUPP);
  EXPECT_EQ(ask(FI_INT32, FI_SUM, FI_TAGGED), -FI_EOPNOTSUPP);
  EXPECT_EQ(ask(FI_INT32, FI_SUM, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC), -FI_EBADFLAGS);

  std::array<std::uint64_t, 3> words{};
  const auto call = [&](std::size_t count, fi_datatype type, fi_op op) {
    return fi_inject_atomic(ep, words.data(), count, origin.peer, 0, key, type, op);
  };
  EXPECT_EQ(call(1, FI_UINT64, FI_PROD), -FI_EOPNOTSUPP);
  EXPECT_EQ(call(1, FI_DOUBLE, FI_BOR), -FI_EOPNOTSUPP);
  EXPECT_EQ(call(1, FI_UINT64, FI_CSWAP), -FI_EOPNOTSUPP);
  EXPECT_EQ(call(1, FI_FLOAT_COMPLEX, FI_SUM), -FI_EOPNOTSUPP);
  EXPECT_EQ(call(0, FI_UINT64, FI_SUM), -FI_EINVAL);

  EXPECT_EQ(call((SIZE_MAX / 8) + 2, FI_UINT64, FI_SUM), -FI_EMSGSIZE) << "its size wraps to 8";
  const fi_ioc two{words.data(), 2};
  fi_ioc one{&words[2], 1};
  EXPECT_EQ(fi_fetch_atomicv(ep, &two, nullptr, 1, &one, nullptr, 1, origin.peer, 0, key, FI_UINT64,
                             FI_SUM, nullptr),
            -FI_EINVAL);
  EXPECT_TRUE(origin.idle());
}

}  // namespace
}  // namespace polyrail::test
