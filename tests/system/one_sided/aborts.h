// What the tests of cancelled transfers and revoked regions share.
#pragma once

#include "system/one_sided/party.h"

namespace polyrail::test::aborts {

// Several pieces of a direct copy, also where nobody helps.
inline constexpr std::size_t size = sanitized ? 2 * mib : 4 * mib;
inline constexpr std::size_t page = 16 * kib;
inline constexpr std::uint64_t reused = 1000;  // the seed of what a user puts in freed pages

// Moves all of `local`, as one stretch or in shuffled pages.
inline Request transfer(Party& party, bool writing, bool paged, Bytes local, Remote remote,
                        const TransferOptions& options = {}) {
  Endpoint& endpoint = party.endpoint;
  if (!paged) {
    return writing ? endpoint.write(local, remote, 0, options)
                   : endpoint.read(local, remote, 0, options);
  }
  const std::vector<std::uint32_t> pages = shuffled_pages(local.size() / page, 1);
  return writing ? endpoint.write_pages(local, pages, remote, pages, {.page_bytes = page}, options)
                 : endpoint.read_pages(local, pages, remote, pages, {.page_bytes = page}, options);
}

// A copy that is still going would pass a reuse from the front unseen, so the back goes first.
inline void reuse(Bytes bytes) {
  fill(bytes.subspan(bytes.size() / 2), reused);
  fill(bytes.first(bytes.size() / 2), reused);
}

inline bool as_reused(ConstBytes bytes) {
  return holds(bytes.first(bytes.size() / 2), reused) &&
         holds(bytes.subspan(bytes.size() / 2), reused);
}

// Revokes with a wait or with a completion. Either way the region is quiet afterwards.
inline void revoke(Party& owner, Region& region, bool waiting) {
  if (waiting) {
    EXPECT_EQ(region.revoke(patience), Status::ok);
    return;
  }
  const Completion done = owner.finish(owner.endpoint.revoke(region, {.context = &region}));
  EXPECT_EQ(done.operation, Operation::revoke);
  EXPECT_EQ(done.context, &region);
  if (done.status == Status::unfenced) {
    owner.expect_quiet(&region);  // the machine is busy
  } else {
    EXPECT_EQ(done.status, Status::ok);
  }
}

}  // namespace polyrail::test::aborts
