// CUDA memory through UCP's calls.
#include "system/gpu/gpu.h"

#include "ucp/inbox.h"
#include "ucp/message.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(UcpDeviceMemory);

constexpr std::array sizes{std::size_t{100}, 300 * kib};
constexpr std::array<std::pair<Place, Place>, 3> mixes{
    {{Place::device, Place::device}, {Place::device, Place::host}, {Place::host, Place::device}}};

void for_each_mix(const std::function<void(Bytes, Bytes)>& move) {
  for (const auto& [from, to] : mixes) {
    for (const std::size_t size : sizes) {
      SCOPED_TRACE(testing::PrintToString(std::tuple(from, to, size)));
      const Bytes in = gpu().buffer(to, size);
      move(gpu().patterned(from, size, 1), in);
      EXPECT_TRUE(gpu().holds(in, 1));
    }
  }
}

// NIXL refuses GPU memory that is said to be the host's.
TEST_P(UcpDeviceMemory, IsKnownForWhatItIs) {
  const Bytes device = gpu().buffer(Place::device, kib);
  const Node node;
  auto attributes = with_mask<ucp_context_attr_t>(UCP_ATTR_FIELD_MEMORY_TYPES);
  must(ucp_context_query(node.context, &attributes));
  EXPECT_NE(attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA), 0U);
  EXPECT_EQ(Mapping(node, device).query().mem_type, UCS_MEMORY_TYPE_CUDA);
  EXPECT_EQ(Mapping(node, gpu().buffer(Place::managed, kib)).query().mem_type,
            UCS_MEMORY_TYPE_CUDA_MANAGED);
  EXPECT_EQ(Mapping(node, gpu().buffer(Place::pinned, kib)).query().mem_type, UCS_MEMORY_TYPE_HOST);
}

TEST_P(UcpDeviceMemory, IsSentAndReceivedWhicheverSideIsFirst) {
  const Pair pair;
  for_each_mix([&](Bytes out, Bytes in) {
    void* const receiving = pair.far.receive(in, 1);
    must(finish(send(pair.ep, out, 1)));
    must(finish(receiving));
  });
  for_each_mix([&](Bytes out, Bytes in) {
    void* const sending = send(pair.ep, out, 1);
    ucp_tag_recv_info_t info{};
    ucp_tag_message_h message = pair.far.probe(1, true, info);
    must(finish(ucp_tag_msg_recv_nbx(pair.far.worker, in.data(), in.size(), message, With())));
    must(finish(sending));
  });
}

TEST_P(UcpDeviceMemory, MeetsAGenericDatatypeOnTheOtherSide) {
  const Pair pair;
  const With on_device = With().memory_type(UCS_MEMORY_TYPE_CUDA);
  for (const std::size_t size : {std::size_t{100}, 2 * mib + 1}) {
    const Bytes device = gpu().buffer(Place::device, size);
    Message out(Shape::generic, size, 1);
    Message in(Shape::generic, size);
    for (void* const request : {out.send(pair.ep, 1), pair.far.receive(device, 1, on_device)})
      must(finish(request));
    for (void* const request : {send(pair.ep, device, 2, on_device), in.receive(pair.far, 2)})
      must(finish(request));
    EXPECT_TRUE(holds(in.contents(), 1));
  }
}

TEST_P(UcpDeviceMemory, IsThePayloadOfActiveMessages) {
  const Pair pair;
  Inbox inbox(pair.far, 1, UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA);
  inbox.verdict = [](const Arrival&) { return UCS_INPROGRESS; };
  const Buffer header = pattern(8, 2);
  for (const std::uint32_t flags : {UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV}) {
    for_each_mix([&](Bytes out, Bytes in) {
      void* const sending = send_active(pair.ep, 1, header, out, flags);
      must(finish(
          ucp_am_recv_data_nbx(pair.far.worker, inbox.next().data, in.data(), in.size(), With())));
      must(finish(sending));
    });
  }
}

TEST_P(UcpDeviceMemory, IsPutAndGotWholeOrInGatheredPages) {
  const Pair pair;
  for (const bool is_put : {true, false}) {
    for (const std::size_t pages : {1, 4}) {
      for_each_mix([&](Bytes out, Bytes in) {
        const Mapping local(pair.near, is_put ? out : in);
        const Mapping remote(pair.far, is_put ? in : out);
        const Key key(pair.ep, remote.key());
        const With with =
            With().memory(local.handle).attribute(pages > 1 ? UCP_OP_ATTR_FLAG_MULTI_SEND : 0);
        const std::size_t page = in.size() / pages;
        std::vector<void*> requests;
        for (std::size_t end = in.size(); end > 0; end -= page) {
          std::byte* const here = &local.bytes[end - page];
          const std::uint64_t there = remote.at(end - page);
          requests.push_back(is_put ? ucp_put_nbx(pair.ep, here, page, there, key.handle, with)
                                    : ucp_get_nbx(pair.ep, here, page, there, key.handle, with));
        }
        must(flush(pair.ep));
        for (void* const request : requests) must(finish(request));
      });
    }
  }
}

}  // namespace
}  // namespace polyrail::test
