// The library as a whole, its contexts, and the calls that it refuses.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <netinet/in.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "ucp/rig.h"

namespace polyrail::test {
namespace {

using testing::HasSubstr;

// The headers of UCX 1.13 do not declare the newer calls.
template <typename Function>
Function* newer_call(const char* name) {
  void* const found = dlsym(RTLD_DEFAULT, name);
  if (found == nullptr) throw std::runtime_error(std::string(name) + " is not defined");
  return reinterpret_cast<Function*>(found);
}

std::string printed_by(const std::function<void(FILE*)>& print) {
  std::array<char, 16 * kib> text{};
  FILE* const stream = fmemopen(text.data(), text.size() - 1, "w");
  print(stream);
  std::fclose(stream);
  return text.data();
}

ucs_sock_addr_t on_loopback() {
  static const sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  return {reinterpret_cast<const sockaddr*>(&address), sizeof address};
}

class UcpContext : public testing::Test {
 protected:
  UcpContext() { use_rail("shm"); }
};
using UcpRefusal = UcpContext;

// Open MPI refuses 1.8, and NIXL warns below 1.19.
TEST_F(UcpContext, GivesAVersionThatItsCallersAccept) {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucp_get_version(&major, &minor, &release);
  EXPECT_EQ(major, 1U);
  EXPECT_GE(minor, 19U);
  EXPECT_EQ(ucp_get_version_string(), "1." + std::to_string(minor) + "." + std::to_string(release));

  auto attributes = with_mask<ucp_lib_attr_t>(UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL);
  must(ucp_lib_query(&attributes));
  EXPECT_EQ(attributes.max_thread_level, UCS_THREAD_MODE_MULTI);
}

TEST_F(UcpContext, TakesTheSettingsThatNixlMakesAndAName) {
  ucp_config_t* config = nullptr;
  must(ucp_config_read("MPI", nullptr, &config));
  EXPECT_EQ(ucp_config_modify(config, "RNDV_THRESH", "inf"), UCS_OK);
  EXPECT_EQ(ucp_config_modify(config, "MAX_RMA_RAILS", "2"), UCS_OK);
  auto params = with_mask<ucp_params_t>(UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_NAME);
  params.features = UCP_FEATURE_RMA | UCP_FEATURE_AM;
  params.name = "decoder";
  ucp_context_h context = nullptr;
  must(ucp_init(&params, config, &context));
  ucp_config_release(config);

  auto attributes = with_mask<ucp_context_attr_t>(UCP_ATTR_FIELD_NAME);
  must(ucp_context_query(context, &attributes));
  EXPECT_STREQ(attributes.name, "decoder");
  ucp_cleanup(context);
}

// A caller that was built on older headers has no room for the later fields.
TEST_F(UcpContext, WritesOnlyTheFieldsThatAreAskedFor) {
  const Node node;
  auto context = with_mask<ucp_context_attr_t>(UCP_ATTR_FIELD_MEMORY_TYPES);
  auto expected = with_mask<ucp_context_attr_t>(UCP_ATTR_FIELD_MEMORY_TYPES);
  must(ucp_context_query(node.context, &context));
  EXPECT_NE(context.memory_types & UCS_BIT(UCS_MEMORY_TYPE_HOST), 0U);
  EXPECT_EQ(context.request_size, expected.request_size);
  EXPECT_EQ(context.name[0], expected.name[0]);

  auto worker = with_mask<ucp_worker_attr_t>(UCP_WORKER_ATTR_FIELD_THREAD_MODE);
  const auto before = worker;
  must(ucp_worker_query(node.worker, &worker));
  EXPECT_EQ(worker.address, before.address);
  EXPECT_EQ(worker.max_am_header, before.max_am_header);
  EXPECT_EQ(worker.max_debug_string, before.max_debug_string);
}

TEST_F(UcpContext, SaysThatItIsPolyrail) {
  const Pair pair;
  EXPECT_THAT(printed_by([&](FILE* to) { ucp_context_print_info(pair.near.context, to); }),
              testing::AllOf(HasSubstr("polyrail"), HasSubstr("shm")));
  EXPECT_NE(printed_by([&](FILE* to) { ucp_worker_print_info(pair.near.worker, to); }), "");
  EXPECT_NE(printed_by([&](FILE* to) { ucp_ep_print_info(pair.ep, to); }), "");
}

TEST_F(UcpContext, ServesTheNewerCallsForKeysAndDatatypes) {
  const Pair pair;
  const Mapping one(pair.far, kib);
  const Mapping other(pair.far, kib);
  const std::array keys{Key(pair.ep, one.key()), Key(pair.ep, one.key()),
                        Key(pair.ep, other.key())};
  const auto compare =
      newer_call<ucs_status_t(ucp_worker_h, ucp_rkey_h, ucp_rkey_h, const void*, int*)>(
          "ucp_rkey_compare");
  const std::uint64_t no_fields = 0;
  int order = 1;
  must(compare(pair.near.worker, keys[0].handle, keys[1].handle, &no_fields, &order));
  EXPECT_EQ(order, 0);
  must(compare(pair.near.worker, keys[0].handle, keys[2].handle, &no_fields, &order));
  EXPECT_NE(order, 0);

  void* packed = nullptr;
  std::size_t size = 0;
  must(newer_call<ucs_status_t(ucp_mem_h, const void*, void**, std::size_t*)>("ucp_memh_pack")(
      one.handle, &no_fields, &packed, &size));
  const Key key(pair.ep, copy_of(packed, size));
  newer_call<void(void*, const void*)>("ucp_memh_buffer_release")(packed, &no_fields);
  must(finish(ucp_put_nbx(pair.ep, pattern(kib, 1).data(), kib, one.at(), key.handle, With())));
  must(flush(pair.ep));
  EXPECT_TRUE(holds(one.bytes, 1));

  // These are the mask, the packed size, the buffer and the count.
  std::array<std::uint64_t, 4> attributes{0b101, 0, 0, 5};
  must(newer_call<ucs_status_t(ucp_datatype_t, void*)>("ucp_dt_query")(ucp_dt_make_contig(8),
                                                                       attributes.data()));
  EXPECT_EQ(attributes[1], 40U);
}

TEST_F(UcpRefusal, OfAContextWithoutFeaturesOrWithABadSetting) {
  auto params = with_mask<ucp_params_t>(0);
  ucp_context_h context = nullptr;
  EXPECT_EQ(ucp_init(&params, nullptr, &context), UCS_ERR_INVALID_PARAM);

  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = UCP_FEATURE_TAG;
  setenv("POLYRAIL_SPIN", "soon", 1);
  testing::internal::CaptureStderr();
  EXPECT_NE(ucp_init(&params, nullptr, &context), UCS_OK);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("POLYRAIL_SPIN"));
  unsetenv("POLYRAIL_SPIN");
}

TEST_F(UcpRefusal, OfConnectionsBySocketAddressNamesTheCall) {
  const Node node;
  auto listening = with_mask<ucp_listener_params_t>(UCP_LISTENER_PARAM_FIELD_SOCK_ADDR);
  listening.sockaddr = on_loopback();
  auto connecting =
      with_mask<ucp_ep_params_t>(UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS);
  connecting.sockaddr = on_loopback();
  connecting.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;

  ucp_listener_h listener = nullptr;
  ucp_ep_h ep = nullptr;
  testing::internal::CaptureStderr();
  EXPECT_EQ(ucp_listener_create(node.worker, &listening, &listener), UCS_ERR_UNSUPPORTED);
  EXPECT_EQ(ucp_ep_create(node.worker, &connecting, &ep), UCS_ERR_UNSUPPORTED);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::AllOf(HasSubstr("ucp_listener_create"), HasSubstr("ucp_ep_create")));
}

TEST_F(UcpRefusal, OfStreamsAndOfCallsFromAGpu) {
  const Pair pair;
  Buffer bytes(8);
  std::size_t length = 0;
  EXPECT_EQ(finish(ucp_stream_send_nbx(pair.ep, bytes.data(), 8, With())), UCS_ERR_UNSUPPORTED);
  EXPECT_EQ(finish(ucp_stream_recv_nbx(pair.ep, bytes.data(), 8, &length, With())),
            UCS_ERR_UNSUPPORTED);
  const std::uint64_t no_fields = 0;
  void* list = nullptr;
  for (const char* name : {"ucp_device_local_mem_list_create", "ucp_device_remote_mem_list_create"})
    EXPECT_EQ(newer_call<ucs_status_t(const void*, void**)>(name)(&no_fields, &list),
              UCS_ERR_UNSUPPORTED);
}

// A peer that runs without the preload gives such addresses and keys.
TEST_F(UcpRefusal, OfForeignAddressesAndKeys) {
  Pair pair;
  const Mapping mapping(pair.far, kib);
  ucp_rkey_h key = nullptr;
  for (const Buffer& foreign : {Buffer(256), pattern(256, 1)}) {
    EXPECT_THROW(pair.near.connect(foreign), std::runtime_error);
    EXPECT_NE(ucp_ep_rkey_unpack(pair.ep, foreign.data(), &key), UCS_OK);
  }
  EXPECT_THROW(pair.near.connect(mapping.key()), std::runtime_error);
  EXPECT_NE(ucp_ep_rkey_unpack(pair.ep, pair.far.address().data(), &key), UCS_OK);
}

TEST_F(UcpRefusal, OfTheKeyOfAnotherPeer) {
  const Pair pair;
  const Node third;
  const Mapping mapping(third, kib);
  const Key key(pair.ep, mapping.key());  // Unpacking asks nothing of the peer.
  const Buffer out = pattern(kib, 1);
  EXPECT_NE(finish(ucp_put_nbx(pair.ep, out.data(), kib, mapping.at(), key.handle, With())),
            UCS_OK);
  EXPECT_TRUE(blank(mapping.bytes));
}

TEST_F(UcpRefusal, OfAnEstimateOfTime) {
  const Pair pair;
  auto params = with_mask<ucp_ep_evaluate_perf_param_t>(UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE);
  params.message_size = kib;
  auto result = with_mask<ucp_ep_evaluate_perf_attr_t>(UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME);
  EXPECT_EQ(ucp_ep_evaluate_perf(pair.ep, &params, &result), UCS_ERR_UNSUPPORTED);
}

TEST_F(UcpRefusal, OfAStridedDatatype) {
  const Pair pair;
  Buffer bytes(8);
  const With strided = With().datatype(UCP_DATATYPE_STRIDED);
  EXPECT_NE(finish(send(pair.ep, bytes, 1, strided)), UCS_OK);
  EXPECT_NE(finish(pair.far.receive(bytes, 1, strided)), UCS_OK);
}

}  // namespace
}  // namespace polyrail::test
