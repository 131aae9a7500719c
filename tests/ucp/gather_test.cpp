// Gathered puts and gets share requests. A failure among them has to reach the thread that posted.
#include <algorithm>
#include <thread>
#include <vector>

#include "ucp/window.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(UcpGather);

constexpr std::size_t page = 256;
constexpr std::size_t page_count = 1500;  // more than one batch
constexpr std::size_t share = page * page_count;
constexpr std::size_t no_page = SIZE_MAX;

// Moves pages as NIXL does, and gives the first failure. The stray page lies beyond the mapping.
ucs_status_t move_pages(Window& window, bool is_put, Buffer& local, std::size_t start,
                        std::size_t stray) {
  Pages pages;
  for (std::size_t index = 0; index < page_count; ++index) {
    const auto part = std::span(local).subspan(index * page, page);
    const std::size_t at = index == stray ? window.memory.size() : start + index * page;
    void* const request = is_put ? window.put(part, at, gathered) : window.get(part, at, gathered);
    if (UCS_PTR_IS_ERR(request)) {
      if (pages.last != nullptr) ucp_request_free(pages.last);
      return UCS_PTR_STATUS(request);
    }
    pages.add(request);
  }
  ucs_status_t failure = UCS_OK;
  for (void* const request : {ucp_ep_flush_nbx(window.ep, With()), pages.last}) {
    await("the pages", [&] {
      ucp_worker_progress(window.near.worker);
      ucp_worker_progress(window.far.worker);
      return !is_pending(request);
    });
    if (const ucs_status_t status = finish(request); failure == UCS_OK) failure = status;
  }
  return failure;
}

TEST_P(UcpGather, AFailingPageAnywhereFailsItsTransferAndNotTheNext) {
  Window window(share);
  Buffer local(share);
  for (const bool is_put : {true, false}) {
    for (const std::size_t stray : {0UL, 1023UL, 1024UL, page_count - 1}) {
      EXPECT_EQ(move_pages(window, is_put, local, 0, stray), UCS_ERR_INVALID_ADDR) << stray;
      fill(is_put ? local : window.memory, stray + (is_put ? 1 : 5000));
      EXPECT_EQ(move_pages(window, is_put, local, 0, no_page), UCS_OK) << stray;
      EXPECT_TRUE(local == window.memory) << stray;
    }
  }
}

// A flush covers its whole endpoint, so it may also tell of another thread's failure.
TEST_P(UcpGather, NoThreadMissesItsOwnFailureOrSucceedsWithoutItsBytes) {
  constexpr std::size_t thread_count = 3;
  Window window(thread_count * share, 0, {.mode = UCS_THREAD_MODE_MULTI});
  for (const bool has_strays : {true, false}) {
    std::vector<std::jthread> threads;
    for (std::size_t number = 0; number < thread_count; ++number) {
      threads.emplace_back([&, number] {
        for (std::size_t round = 0; round < (sanitized ? 6 : 30); ++round) {
          const bool strays = has_strays && (round + number) % 3 == 0;
          Buffer out = pattern(share, round * thread_count + number);
          const ucs_status_t status =
              move_pages(window, true, out, number * share, strays ? round * 50 : no_page);
          if (strays || !has_strays) {
            EXPECT_EQ(status, strays ? UCS_ERR_INVALID_ADDR : UCS_OK);
          }
          EXPECT_TRUE(status != UCS_OK || copy_of(&window.memory[number * share], share) == out);
        }
      });
    }
  }
}

TEST_P(UcpGather, ThatIsFreedAfterARefusedPageLeavesItsMemoryQuiet) {
  Window window(bulk);
  fill(window.memory, 1);
  Buffer local(bulk);
  void* const held = window.get(local, 0, gathered);
  ASSERT_TRUE(UCS_PTR_IS_ERR(
      ucp_get_nbx(window.ep, local.data(), page, window.mapping.at(), nullptr, gathered)));
  ucp_request_free(held);
  std::ranges::fill(local, std::byte{});
  progress_for();
  EXPECT_TRUE(blank(local));
}

// NIXL's progress thread may see the failure while the pages are still being named.
TEST_P(UcpGather, ThatHasRefusedAPageLeavesNoFailureForTheNextTransfer) {
  Window window(bulk);
  Buffer local(bulk);
  must(finish(window.get(local, 0)));
  Pages pages;
  void* request = nullptr;
  for (int turn = 0; turn < 1000 && !UCS_PTR_IS_ERR(request); ++turn) {
    pages.add(window.put(local, 1, gathered));
    pages.add(window.get(local, 0, gathered));
    progress();
    request = window.get(local, 0, gathered);
    if (!UCS_PTR_IS_ERR(request)) pages.add(request);
  }
  ASSERT_TRUE(UCS_PTR_IS_ERR(request));
  ucp_request_free(pages.last);
  progress_for();
  EXPECT_EQ(move_pages(window, true, local, 0, no_page), UCS_OK);
}

// The earlier put has failed by the time of the refusal, or is still to leave.
TEST_P(UcpGather, ThatIsFlushedAfterARefusedPageReportsTheEarlierFailure) {
  enum class Freed : std::uint8_t { at_once, after_the_refusal, last };
  Window window(page);
  const Buffer local(page);
  for (const bool has_ended : {false, true}) {
    for (const Freed freed : {Freed::at_once, Freed::after_the_refusal, Freed::last}) {
      for (const bool goes_on : {false, true}) {
        void* const stray = window.put(local, 1, gathered);
        if (has_ended) progress_until("the put", [&] { return !is_pending(stray); });
        if (freed == Freed::at_once) ucp_request_free(stray);
        ASSERT_TRUE(UCS_PTR_IS_ERR(
            ucp_put_nbx(window.ep, local.data(), page, window.mapping.at(), nullptr, gathered)));
        if (freed == Freed::after_the_refusal) ucp_request_free(stray);
        if (goes_on) ucp_request_free(window.put(local, 0, gathered));
        const bool is_next_transfer = goes_on && freed == Freed::after_the_refusal;
        EXPECT_EQ(flush(window.ep), is_next_transfer ? UCS_OK : UCS_ERR_INVALID_ADDR)
            << has_ended << static_cast<int>(freed) << goes_on;
        if (freed == Freed::last) ucp_request_free(stray);
        EXPECT_EQ(flush(window.ep), UCS_OK);
      }
    }
  }
}

}  // namespace
}  // namespace polyrail::test
