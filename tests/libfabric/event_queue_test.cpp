// fi_eq(3): the application's own events, and those of asynchronous insertion and registration.
#include <array>
#include <future>

#include "libfabric/rig.h"
#include "support/descriptor.h"

namespace polyrail::test {
namespace {

Owned<fid_eq> open_events(const Site& site, fi_wait_obj wait = FI_WAIT_UNSPEC,
                          std::uint64_t flags = FI_WRITE) {
  return make(fi_eq_open, site.fabric, with<fi_eq_attr>([&](auto& attributes) {
                attributes.wait_obj = wait;
                attributes.flags = flags;
              }));
}

constexpr ssize_t entry_bytes = sizeof(fi_eq_entry);

void write_event(fid_eq* queue, std::uint64_t data) {
  const fi_eq_entry entry{&queue->fid, context(1), data};
  EXPECT_EQ(fi_eq_write(queue, FI_NOTIFY, &entry, sizeof entry, 0), entry_bytes);
}

TEST(EventQueues, GiveEventsBackInOrderAndKeepOneThatWasPeekedAt) {
  const Site site;
  const auto queue = open_events(site);
  std::uint32_t event = 99;
  fi_eq_entry entry{};
  EXPECT_EQ(fi_eq_read(queue.get(), &event, &entry, sizeof entry, 0), -FI_EAGAIN);
  for (const std::uint64_t data : {1, 2}) write_event(queue.get(), data);
  EXPECT_EQ(fi_eq_read(queue.get(), &event, &entry, 4, 0), -FI_ETOOSMALL);
  for (const auto& [flags, data] : {std::pair{FI_PEEK, 1U}, {0, 1U}, {0, 2U}}) {
    EXPECT_EQ(fi_eq_read(queue.get(), &event, &entry, sizeof entry, flags), entry_bytes);
    EXPECT_EQ(event, FI_NOTIFY);
    EXPECT_EQ(entry.data, data);
  }
  fi_eq_err_entry error{};
  EXPECT_EQ(fi_eq_readerr(queue.get(), &error, 0), -FI_EAGAIN);
  EXPECT_EQ(fi_close(&site.fabric->fid), -FI_EBUSY);
}

TEST(EventQueues, ThatAreFullSayTryAgain) {
  const Site site;
  const auto queue = open_events(site);
  for (std::size_t count = 0; count < 64 * kib; ++count) write_event(queue.get(), count);
  fi_eq_entry entry{};
  EXPECT_EQ(fi_eq_write(queue.get(), FI_NOTIFY, &entry, sizeof entry, 0), -FI_EAGAIN);
  std::uint32_t event = 0;
  must(fi_eq_read(queue.get(), &event, &entry, sizeof entry, 0));
  write_event(queue.get(), 1);
}

TEST(EventQueues, BlockUntilAnEventOrTheTimeout) {
  const Site site;
  std::uint32_t event = 0;
  fi_eq_entry entry{};
  for (const fi_wait_obj wait : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
    const auto queue = open_events(site, wait);
    const auto start = Clock::now();
    EXPECT_EQ(fi_eq_sread(queue.get(), &event, &entry, sizeof entry, 10, 0), -FI_EAGAIN);
    EXPECT_GE(Clock::now() - start, 10ms);
    auto reading = std::async(std::launch::async, fi_eq_sread, queue.get(), &event, &entry,
                              sizeof entry, -1, 0);
    EXPECT_EQ(reading.wait_for(a_while), std::future_status::timeout);
    write_event(queue.get(), 7);
    EXPECT_EQ(reading.get(), entry_bytes);
  }
  const auto plain = open_events(site, FI_WAIT_NONE, 0);
  EXPECT_EQ(fi_eq_sread(plain.get(), &event, &entry, sizeof entry, -1, 0), -FI_EINVAL);
}

TEST(EventQueues, HaveADescriptorThatFollowsThem) {
  const Site site;
  const auto queue = open_events(site, FI_WAIT_FD);
  fid* list = &queue->fid;
  int descriptor = -1;
  must(fi_control(list, FI_GETWAIT, &descriptor));
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(fi_trywait(site.fabric.get(), &list, 1), 0);
    EXPECT_FALSE(readable(descriptor, 0ms));
    write_event(queue.get(), 1);
    EXPECT_TRUE(readable(descriptor, 0ms));
    EXPECT_EQ(fi_trywait(site.fabric.get(), &list, 1), -FI_EAGAIN);
    std::uint32_t event = 0;
    fi_eq_entry entry{};
    must(fi_eq_read(queue.get(), &event, &entry, sizeof entry, 0));
  }
}

TEST(EventQueues, ReportEachFailedInsertionAndThenTheCount) {
  const Node node;
  const auto queue = open_events(node);
  const auto addresses = make(fi_av_open, node.domain,
                              with<fi_av_attr>([](auto& wanted) { wanted.flags = FI_EVENT; }));
  Buffer names = node.name();
  names.resize(2 * names.size());
  std::array<fi_addr_t, 2> indices{};
  EXPECT_EQ(fi_av_insert(addresses.get(), names.data(), 2, indices.data(), 0, context(5)),
            -FI_ENOEQ);
  must(fi_av_bind(addresses.get(), &queue->fid, 0));
  EXPECT_EQ(fi_av_insert(addresses.get(), names.data(), 2, indices.data(), 0, context(5)), 0);

  std::uint32_t event = 0;
  fi_eq_entry entry{};
  fi_eq_err_entry error{};
  EXPECT_EQ(fi_eq_sread(queue.get(), &event, &entry, sizeof entry, patience_ms, 0), -FI_EAVAIL);
  EXPECT_EQ(fi_eq_readerr(queue.get(), &error, 0), ssize_t{sizeof error});
  EXPECT_EQ(std::tie(error.context, error.data, error.err), std::tuple(context(5), 1U, FI_EINVAL));
  EXPECT_EQ(fi_eq_sread(queue.get(), &event, &entry, sizeof entry, patience_ms, 0), entry_bytes);
  EXPECT_EQ(event, FI_AV_COMPLETE);
  EXPECT_EQ(std::tie(entry.fid, entry.context, entry.data),
            std::tuple(&addresses->fid, context(5), 1U));
  EXPECT_THAT(indices, testing::ElementsAre(0, FI_ADDR_NOTAVAIL));
}

TEST(EventQueues, ReportARegistrationIfTheDomainAsks) {
  Site site;
  auto queue = open_events(site);
  must(fi_domain_bind(site.domain.get(), &queue->fid, FI_REG_MR));
  Buffer memory(8);
  auto region = site.expose(memory, 1);
  std::uint32_t event = 0;
  fi_eq_entry entry{};
  EXPECT_EQ(fi_eq_sread(queue.get(), &event, &entry, sizeof entry, patience_ms, 0), entry_bytes);
  EXPECT_EQ(event, FI_MR_COMPLETE);
  EXPECT_EQ(entry.fid, &region->fid);
  region.reset();
  site.domain.reset();
}

TEST(EventQueues, StayOpenWhileAnEndpointIsBound) {
  const Site site;
  const auto queue = open_events(site);
  const auto endpoint = site.open_endpoint();
  must(fi_ep_bind(endpoint.get(), &queue->fid, 0));
  EXPECT_EQ(fi_close(&queue->fid), -FI_EBUSY);
}

}  // namespace
}  // namespace polyrail::test
