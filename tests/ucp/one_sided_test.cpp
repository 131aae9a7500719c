// Mapped memory, puts, gets and atomics, and what flushes, fences and cancelling promise of them.
#include <algorithm>
#include <atomic>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "ucp/inbox.h"
#include "ucp/message.h"
#include "ucp/window.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(UcpOneSided);

TEST_P(UcpOneSided, AMappingTellsWhatItCovers) {
  const Node node;
  Buffer memory(3 * kib + 1);
  const ucp_mem_attr_t given = Mapping(node, memory).query();
  EXPECT_EQ(given.address, memory.data());
  EXPECT_EQ(given.length, memory.size());
  EXPECT_EQ(given.mem_type, UCS_MEMORY_TYPE_HOST);

  const Mapping allocated(node, 3 * kib + 1);
  EXPECT_GE(allocated.query().length, allocated.bytes.size());
  auto advice = with_mask<ucp_mem_advise_params_t>(UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                                                   UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                                                   UCP_MEM_ADVISE_PARAM_FIELD_ADVICE);
  advice.address = allocated.bytes.data();
  advice.length = kib;
  advice.advice = UCP_MADV_WILLNEED;
  EXPECT_EQ(ucp_mem_advise(node.context, allocated.handle, &advice), UCS_OK);

  auto nowhere = with_mask<ucp_mem_map_params_t>(UCP_MEM_MAP_PARAM_FIELD_LENGTH);
  nowhere.length = kib;
  ucp_mem_h handle = nullptr;
  EXPECT_EQ(ucp_mem_map(node.context, &nowhere, &handle), UCS_ERR_INVALID_PARAM);
}

// A rank of MPI often gives a window no memory.
TEST_P(UcpOneSided, AnEmptyMappingHasAKey) {
  Window window(0);
  EXPECT_EQ(finish(window.put({}, 0)), UCS_OK);
  EXPECT_EQ(finish(window.get({}, 0)), UCS_OK);
  const Mapping allocated(window.far, 0);
  const Key key(window.ep, allocated.key());
  EXPECT_EQ(flush(window.ep), UCS_OK);
}

TEST_P(UcpOneSided, PutsAndGetsMoveJustTheirBytes) {
  Window window(bulk + 20);
  for (const std::size_t size : {1UL, 8UL, 3000UL, 70'000UL, bulk}) {
    Buffer out = pattern(size, size);
    must(finish(window.put(out, 11)));
    fill(out, 0);  // A put that has ended no longer needs its buffer.
    must(flush(window.ep));
    const std::span<const std::byte> memory = window.memory;
    EXPECT_TRUE(blank(memory.first(11)) && blank(memory.subspan(11 + size))) << size;
    EXPECT_TRUE(holds(memory.subspan(11, size), size)) << size;
    Buffer in(size);
    must(finish(window.get(in, 11)));
    EXPECT_TRUE(holds(in, size)) << size;
  }
}

TEST_P(UcpOneSided, PutsAndGetsTakeAnIov) {
  Window window(mib);
  for (const std::size_t size : {100UL, mib}) {
    Message out(Shape::iov, size, size);
    Message in(Shape::iov, size);
    const std::uint64_t at = window.mapping.at();
    must(finish(
        ucp_put_nbx(window.ep, out.buffer(), out.count(), at, window.key.handle, out.with())));
    must(flush(window.ep));
    must(finish(ucp_get_nbx(window.ep, in.buffer(), in.count(), at, window.key.handle, in.with())));
    EXPECT_TRUE(holds(in.contents(), size));
  }
}

TEST_P(UcpOneSided, AllocatedMemoryHasAPointerOnlyOnOneHost) {
  const Pair pair;
  const Mapping mapping(pair.far, 8 * kib);
  const Key key(pair.ep, mapping.key());
  void* pointer = nullptr;
  const ucs_status_t status = ucp_rkey_ptr(key.handle, mapping.at(100), &pointer);
  if (std::string_view(GetParam()) == "tcp") {
    EXPECT_NE(status, UCS_OK);
    return;
  }
  ASSERT_EQ(status, UCS_OK);
  fill({static_cast<std::byte*>(pointer), kib}, 1);
  EXPECT_TRUE(holds(mapping.bytes.subspan(100, kib), 1));
  EXPECT_NE(ucp_rkey_ptr(key.handle, mapping.at(mib), &pointer), UCS_OK);
}

TEST_P(UcpOneSided, AccessNeedsBoundsRightsAndALiveMapping) {
  Buffer bytes = pattern(100, 1);
  for (const With& with : {With(), gathered}) {
    Window window(kib);
    EXPECT_TRUE(window.fails(window.put(bytes, kib - 99, with)));
    EXPECT_TRUE(window.fails(window.get(bytes, kib - 99, with)));
    window.mapping.unmap();
    EXPECT_TRUE(window.fails(window.put(bytes, 0, with)));

    Window readable(kib, UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ);
    EXPECT_TRUE(readable.fails(readable.put(bytes, 0, with)));
    EXPECT_TRUE(blank(window.memory) && blank(readable.memory) && holds(bytes, 1));
  }
}

// Only the flush is left to tell of a page whose request has been freed.
TEST_P(UcpOneSided, AFlushTellsOfAFailureThatNobodyElseCouldSee) {
  Window window(kib);
  const Buffer bytes = pattern(100, 1);
  window.mapping.unmap();
  void* const request = window.put(bytes, 0, gathered);
  if (UCS_PTR_IS_ERR(request)) return;
  if (request != nullptr) ucp_request_free(request);
  progress_for();
  EXPECT_NE(flush(window.ep), UCS_OK);
}

TEST_P(UcpOneSided, GatheredPagesLandWhereEachWasSent) {
  for (const std::size_t page : {8UL, 576UL, 16 * kib}) {
    const std::size_t count = std::min(sanitized ? 3000UL : 100'000UL, 16 * mib / page);
    Window window(count * page);
    // A second key for the upper half breaks the pages into runs.
    const Mapping upper(window.far, std::span(window.memory).subspan(count / 2 * page));
    const Key upper_key(window.ep, upper.key());
    std::vector<std::size_t> places(count);
    std::iota(places.begin(), places.end(), 0);
    std::shuffle(places.begin() + 100, places.end(), std::mt19937(1));
    const auto move_all = [&](Buffer& local, auto call) {
      const Mapping mapping(window.near, local);
      Pages pages;
      for (std::size_t index = 0; index < count; ++index) {
        const bool is_upper = index % 1000 > 900 && places[index] >= count / 2;
        pages.add(call(
            window.ep, &local[index * page], page, window.mapping.at(places[index] * page),
            (is_upper ? upper_key : window.key).handle, With(gathered).memory(mapping.handle)));
      }
      must(flush(window.ep));
      must(finish(pages.last));
    };
    Buffer out = pattern(count * page, page);
    move_all(out, ucp_put_nbx);
    for (std::size_t index = 0; index < count; ++index)
      ASSERT_EQ(std::memcmp(&out[index * page], &window.memory[places[index] * page], page), 0);
    Buffer in(out.size());
    move_all(in, ucp_get_nbx);
    EXPECT_TRUE(in == out);
  }
}

TEST_P(UcpOneSided, GatheredCallsEndWithoutAFlushAndEachCallsBack) {
  Window window(64 * kib);
  fill(std::span(window.memory).last(32 * kib), 2);
  const Buffer out = pattern(32 * kib, 1);
  Buffer in(32 * kib);
  std::vector<Calls> calls(32);
  std::vector<void*> requests;
  for (std::size_t at = 0; at < out.size(); at += kib) {
    requests.push_back(window.put(std::span(out).subspan(at, kib), at, gathered));
    requests.push_back(window.get(std::span(in).subspan(at, kib), 32 * kib + at,
                                  With(gathered).on_sent(calls[at / kib])));
  }
  for (void* const request : requests) EXPECT_EQ(finish(request), UCS_OK);
  for (std::size_t index = 0; index < calls.size(); ++index)
    EXPECT_EQ(calls[index].count, requests[2 * index + 1] != nullptr ? 1 : 0);
  EXPECT_TRUE(holds(in, 2));
}

TEST_P(UcpOneSided, AWorkersFlushCoversEveryEndpoint) {
  Window window(bulk);
  const Node third;
  Buffer other(bulk);
  const Mapping mapping(third, other);
  ucp_ep_h ep = window.near.connect(third.address()).ep;
  const Key key(ep, mapping.key());
  const Buffer out = pattern(bulk, 1);
  Pages pages;
  pages.add(window.put(out, 0));
  pages.add(ucp_put_nbx(ep, out.data(), bulk, mapping.at(), key.handle, gathered));
  must(finish(ucp_worker_flush_nbx(window.near.worker, With())));
  EXPECT_TRUE(window.memory == out && other == out);
  must(finish(pages.last));
}

TEST_P(UcpOneSided, AFenceKeepsASmallOperationBehindALargeOne) {
  Window window(bulk);
  for (std::uint64_t round = 0; round < 4; ++round) {
    const Buffer large = pattern(bulk, round);
    const Buffer small = pattern(8, 100 + round);
    Buffer seen(16);
    const With with = round % 2 == 0 ? With() : gathered;
    std::vector<void*> requests{window.put(large, 0, with)};
    must(ucp_worker_fence(window.near.worker));
    requests.push_back(window.put(small, bulk - 8, with));
    must(ucp_worker_fence(window.near.worker));
    requests.push_back(window.get(seen, bulk - 16, with));
    for (void* const request : requests) must(finish(request));
    must(flush(window.ep));
    EXPECT_EQ(copy_of(&seen[0], 8), copy_of(&large[bulk - 16], 8));
    EXPECT_EQ(copy_of(&seen[8], 8), small);
    EXPECT_EQ(copy_of(&window.memory[bulk - 8], 8), small);
  }
}

TEST_P(UcpOneSided, AFenceKeepsMessagesBehindAPut) {
  Window window(bulk);
  Inbox inbox(window.far, 1);
  for (std::uint64_t round = 0; round < 4; ++round) {
    const Buffer out = pattern(bulk, round);
    void* const putting = window.put(out, 0, round < 2 ? With() : gathered);
    must(ucp_worker_fence(window.near.worker));
    const bool is_active = round % 2 == 0;
    void* const sending = is_active ? send_active(window.ep, 1, {}, {}) : send(window.ep, {}, 1);
    if (is_active) {
      inbox.next();
    } else {
      must(finish(window.far.receive({}, 1)));
    }
    EXPECT_FALSE(is_pending(putting));
    EXPECT_TRUE(window.memory == out);
    for (void* const request : {putting, sending}) must(finish(request));
  }
}

// This is MPI_Get_accumulate with MPI_REPLACE, as Open MPI 4 posts it.
TEST_P(UcpOneSided, TheOlderCallsKeepAGetAPutAndAnAtomicInOrder) {
  constexpr std::size_t lock_at = (bulk + 7) / 8 * 8;
  Window window(lock_at + 8);
  const auto accepts = [](ucs_status_t status) { ASSERT_FALSE(UCS_STATUS_IS_ERR(status)); };
  for (std::uint64_t round = 0; round < 4; ++round) {
    const Buffer before = copy_of(window.memory.data(), bulk);
    const Buffer after = pattern(bulk, round);
    Buffer old(bulk);
    accepts(ucp_get_nbi(window.ep, old.data(), bulk, window.mapping.at(0), window.key.handle));
    accepts(ucp_put_nbi(window.ep, after.data(), bulk, window.mapping.at(0), window.key.handle));
    std::uint64_t lock = 0;
    must(finish(ucp_atomic_fetch_nb(window.ep, UCP_ATOMIC_FETCH_OP_SWAP, round, &lock, sizeof lock,
                                    window.mapping.at(lock_at), window.key.handle, nullptr)));
    EXPECT_TRUE(old == before);
    EXPECT_TRUE(copy_of(window.memory.data(), bulk) == after);
    must(flush(window.ep));
  }
}

// NIXL cancels its last page and its flush, frees both at once, and then reuses the memory.
TEST_P(UcpOneSided, ACancelledAndFreedTransferLeavesBothMemoriesQuiet) {
  constexpr std::size_t size = 16 * mib;
  Window window(size);
  Buffer local(size);
  must(finish(window.put(std::span(local).first(8), 0)));
  must(flush(window.ep));
  for (const bool is_put : {true, false}) {
    for (const std::size_t page : {size, 16 * kib}) {
      for (const int turns : {0, 3}) {
        SCOPED_TRACE(testing::PrintToString(std::tuple(is_put, page, turns)));
        Buffer& target = is_put ? window.memory : local;
        fill(is_put ? local : window.memory, 1);
        Pages pages;
        for (std::size_t at = 0; at < size; at += page) {
          // Neighbours would merge into one piece.
          const auto part = std::span(local).subspan(size - page - at, page);
          pages.add(is_put ? window.put(part, at, gathered) : window.get(part, at, gathered));
        }
        void* const flushing = ucp_ep_flush_nbx(window.ep, With());
        for (int turn = 0; turn < turns; ++turn) progress();
        for (void* const request : {pages.last, flushing}) {
          if (is_pending(request)) ucp_request_cancel(window.near.worker, request);
          if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
        }
        std::memset(target.data(), 0, size);
        progress_for();
        EXPECT_TRUE(blank(target));
      }
    }
  }
  const Buffer out = pattern(kib, 2);
  must(finish(window.put(out, 0)));
  EXPECT_EQ(flush(window.ep), UCS_OK) << "a cancelled transfer must not fail the next one";
  EXPECT_TRUE(holds(std::span(window.memory).first(kib), 2));
}

template <typename Word>
void check_every_atomic(ucp_ep_h ep, const Mapping& mapping) {
  const Key key(ep, mapping.key());
  Word* const word = reinterpret_cast<Word*>(&mapping.bytes[8]);
  // Both halves of a long word take part.
  const auto start = static_cast<Word>(0xf0f0'0000'ffff'f0f0);
  const auto operand = static_cast<Word>(0x0ff0'0001'0000'1ff0);
  const auto check = [&](ucp_atomic_op_t operation, Word given, bool fetches, Word expected) {
    SCOPED_TRACE(testing::PrintToString(std::tuple(sizeof(Word), operation, fetches)));
    std::atomic_ref<Word>{*word}.store(start);
    Word reply = 42;
    With with = With().datatype(ucp_dt_make_contig(sizeof(Word)));
    if (fetches) with.reply(&reply);
    void* const request =
        ucp_atomic_op_nbx(ep, operation, &given, 1, mapping.at(8), key.handle, with);
    if (!fetches) given = 0;  // The operand may change as soon as the call returns.
    must(finish(request));
    EXPECT_EQ(reply, fetches ? start : 42);
    must(flush(ep));
    EXPECT_EQ(std::atomic_ref(*word).load(), expected);
    EXPECT_TRUE(blank(mapping.bytes.first(8)) && blank(mapping.bytes.subspan(8 + sizeof(Word))));
  };
  for (const bool fetches : {false, true}) {
    check(UCP_ATOMIC_OP_ADD, operand, fetches, start + operand);
    check(UCP_ATOMIC_OP_AND, operand, fetches, start & operand);
    check(UCP_ATOMIC_OP_OR, operand, fetches, start | operand);
    check(UCP_ATOMIC_OP_XOR, operand, fetches, start ^ operand);
  }
  check(UCP_ATOMIC_OP_SWAP, operand, true, operand);
  check(UCP_ATOMIC_OP_CSWAP, start, true, 42);
  check(UCP_ATOMIC_OP_CSWAP, operand, true, start);
}

TEST_P(UcpOneSided, EveryAtomicWorksOnBothWidthsAndBothKindsOfMemory) {
  const Window window(64);
  const Mapping allocated(window.far, 64);
  for (const Mapping* const mapping : {&window.mapping, &allocated}) {
    check_every_atomic<std::uint32_t>(window.ep, *mapping);
    check_every_atomic<std::uint64_t>(window.ep, *mapping);
  }
}

TEST_P(UcpOneSided, AtomicsOfABadWidthOrPlaceAreRefused) {
  Window window(64);
  const std::uint64_t one = 1;
  const auto add = [&](std::size_t width, std::size_t at) {
    return ucp_atomic_op_nbx(window.ep, UCP_ATOMIC_OP_ADD, &one, 1, window.mapping.at(at),
                             window.key.handle, With().datatype(ucp_dt_make_contig(width)));
  };
  EXPECT_EQ(finish(add(2, 0)), UCS_ERR_INVALID_PARAM);
  EXPECT_TRUE(window.fails(add(8, 3)));
  EXPECT_TRUE(window.fails(add(8, 64)));
  EXPECT_TRUE(blank(window.memory));
}

TEST_P(UcpOneSided, TheOlderCallsThatDoNotBlockAreAllCoveredByAFlush) {
  constexpr std::size_t count = sanitized ? 5000 : 80'000;
  Window window(8 + 8 * count);
  const Buffer out = pattern(8 * count, 1);
  const auto ignore = [](void*, ucs_status_t) {};
  ucp_rkey_h key = window.key.handle;
  const Mapping& far = window.mapping;
  for (std::size_t at = 0; at < out.size(); at += 8) {
    ASSERT_GE(ucp_put_nbi(window.ep, &out[at], 8, far.at(8 + at), key), UCS_OK);
    must(ucp_atomic_post(window.ep, UCP_ATOMIC_POST_OP_ADD, 2, 8, far.at(), key));
  }
  must(finish(ucp_ep_flush_nb(window.ep, 0, ignore)));
  EXPECT_EQ(window.word<std::uint64_t>(0), 2 * count);
  Buffer in(out.size());
  ASSERT_GE(ucp_get_nbi(window.ep, in.data(), in.size(), far.at(8), key), UCS_OK);
  must(finish(ucp_worker_flush_nb(window.near.worker, 0, ignore)));
  EXPECT_TRUE(in == out);

  std::uint64_t value = 0b1100;
  must(finish(ucp_put_nb(window.ep, &value, 8, far.at(), key, ignore)));
  must(flush(window.ep));
  must(ucp_atomic_post(window.ep, UCP_ATOMIC_POST_OP_OR, 0b0110, 8, far.at(), key));
  must(ucp_atomic_post(window.ep, UCP_ATOMIC_POST_OP_AND, 0b0111, 8, far.at(), key));
  must(ucp_atomic_post(window.ep, UCP_ATOMIC_POST_OP_XOR, 0b0011, 8, far.at(), key));
  const auto fetch = [&](ucp_atomic_fetch_op_t operation, std::uint64_t operand) {
    std::uint64_t result = 9;  // A comparison that holds stores this.
    must(finish(
        ucp_atomic_fetch_nb(window.ep, operation, operand, &result, 8, far.at(), key, ignore)));
    return result;
  };
  EXPECT_EQ(fetch(UCP_ATOMIC_FETCH_OP_FADD, 1), 5U);
  EXPECT_EQ(fetch(UCP_ATOMIC_FETCH_OP_FOR, 3), 6U);
  EXPECT_EQ(fetch(UCP_ATOMIC_FETCH_OP_FAND, 13), 7U);
  EXPECT_EQ(fetch(UCP_ATOMIC_FETCH_OP_FXOR, 6), 5U);
  EXPECT_EQ(fetch(UCP_ATOMIC_FETCH_OP_SWAP, 20), 3U);
  EXPECT_EQ(fetch(UCP_ATOMIC_FETCH_OP_CSWAP, 20), 20U);
  must(finish(ucp_get_nb(window.ep, &value, 8, far.at(), key, ignore)));
  EXPECT_EQ(value, 9U);
}

// polyrail serves these while the target makes no call, which UCX over TCP does not.
TEST_P(UcpOneSided, TheOlderCallsThatBlockNeedNothingOfTheTarget) {
  Window window(kib);
  ucp_ep_h ep = window.ep;
  ucp_rkey_h key = window.key.handle;
  const std::uint64_t at = window.mapping.at();
  std::uint32_t narrow = 0;
  must(ucp_atomic_add32(ep, 3, at, key));
  must(ucp_atomic_fadd32(ep, 4, at, key, &narrow));
  EXPECT_EQ(narrow, 3U);
  must(ucp_atomic_swap32(ep, 10, at, key, &narrow));
  EXPECT_EQ(narrow, 7U);
  must(ucp_atomic_cswap32(ep, 10, 11, at, key, &narrow));
  EXPECT_EQ(narrow, 10U);
  std::uint64_t wide = 0;
  must(ucp_atomic_add64(ep, 3, at + 8, key));
  must(ucp_atomic_fadd64(ep, 4, at + 8, key, &wide));
  EXPECT_EQ(wide, 3U);
  must(ucp_atomic_swap64(ep, 10, at + 8, key, &wide));
  EXPECT_EQ(wide, 7U);
  must(ucp_atomic_cswap64(ep, 10, 12, at + 8, key, &wide));
  EXPECT_EQ(wide, 10U);
  must(ucp_worker_flush(window.near.worker));
  EXPECT_EQ(window.word<std::uint32_t>(0), 11U);
  EXPECT_EQ(window.word<std::uint64_t>(8), 12U);

  Buffer in(kib);
  must(ucp_put(ep, pattern(kib, 1).data(), kib, at, key));
  must(ucp_ep_flush(ep));
  must(ucp_get(ep, in.data(), kib, at, key));
  EXPECT_TRUE(holds(in, 1));
}

TEST_P(UcpOneSided, AFailureDoesNotPassFromFlushToFlushWhileTheyOverlap) {
  Window window(bulk);
  const Buffer out = pattern(bulk, 1);
  std::vector<void*> puts{window.put(out, 1, gathered)};
  void* const first = ucp_ep_flush_nbx(window.ep, With());
  std::vector<void*> flushes;
  // The third flush is called after the failure, and if possible before the second has ended.
  for (int round = 0; round < 2; ++round) {
    puts.push_back(window.put(out, 0, gathered));
    flushes.push_back(ucp_ep_flush_nbx(window.ep, With()));
    progress_until("the first flush", [&] { return !is_pending(first); });
  }
  EXPECT_NE(finish(first), UCS_OK);
  finish(flushes[0]);
  EXPECT_EQ(finish(flushes[1]), UCS_OK);
  for (void* const put : puts) finish(put);
}

// MPICH does so when one thread makes or frees a window.
TEST_P(UcpOneSided, KeysAreUnpackedAndDestroyedWhileAnotherThreadHasTheWorker) {
  Window window(kib, 0, {.mode = UCS_THREAD_MODE_SERIALIZED});
  const Buffer packed = window.mapping.key();
  const Buffer out = pattern(kib, 1);
  const std::jthread other([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) const Key key(window.ep, packed);
  });
  for (const auto end = Clock::now() + 4 * a_while; Clock::now() < end;) {
    const Key key(window.ep, packed);
    must(finish(ucp_put_nbx(window.ep, out.data(), kib, window.mapping.at(), key.handle, With())));
  }
}

TEST_P(UcpOneSided, ADamagedKeyIsRefusedWhenItIsUnpacked) {
  const Window window(kib);
  Buffer packed = window.mapping.key();
  packed.back() ^= std::byte{1};
  ucp_rkey_h key = nullptr;
  EXPECT_EQ(ucp_ep_rkey_unpack(window.ep, packed.data(), &key), UCS_ERR_INVALID_PARAM);
}

}  // namespace
}  // namespace polyrail::test
