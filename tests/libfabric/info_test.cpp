// fi_getinfo(): what the provider offers, how hints narrow it, and why it refuses.
#include <polyrail/context.h>
#include <rdma/fi_ext.h>

#include <cstring>
#include <functional>

#include "libfabric/rig.h"

namespace polyrail::test {
namespace {

using testing::HasSubstr;

// What the provider writes to libfabric's log while this exists, down to FI_LOG_LEVEL=info.
class ProviderLog {
 public:
  ProviderLog() {
    text().clear();
    calls_.enabled = [](const fi_provider* provider, fi_log_level level, fi_log_subsys,
                        std::uint64_t) -> int {
      return level <= FI_LOG_INFO && std::strcmp(provider->name, "polyrail") == 0;
    };
    calls_.log = [](const fi_provider*, fi_log_level, fi_log_subsys, const char*, int,
                    const char* line) { text() += line; };
    logging_.ops = &calls_;
    must(fi_import_log(api_version, 0, &logging_));
  }
  ~ProviderLog() { fi_close(&logging_.fid); }

  static std::string& text() {
    static std::string lines;
    return lines;
  }

 private:
  fi_ops_log calls_{};
  fid_logging logging_{};
};

// The entry for a query without hints, on its own.
Owned<fi_info> unhinted_entry() {
  const auto all = query(nullptr);
  for (const fi_info* info = all.get(); info != nullptr; info = info->next) {
    if (std::strcmp(info->fabric_attr->prov_name, "polyrail") == 0) {
      return Owned<fi_info>(fi_dupinfo(info));
    }
  }
  throw std::runtime_error("polyrail is not among the providers");
}

TEST(Info, ListsEveryCapabilityWithoutHints) {
  const auto info = unhinted_entry();
  const std::uint64_t expected = every_capability | FI_SEND | FI_RECV | FI_READ | FI_WRITE |
                                 FI_REMOTE_READ | FI_REMOTE_WRITE | FI_LOCAL_COMM | FI_REMOTE_COMM;
  EXPECT_EQ(info->caps & expected, expected);
  EXPECT_EQ(info->ep_attr->type, FI_EP_RDM);
  EXPECT_EQ(info->mode | info->tx_attr->mode | info->rx_attr->mode | info->domain_attr->mode, 0U);
  EXPECT_EQ((info->tx_attr->caps | info->rx_attr->caps) & ~info->caps, 0U);
  EXPECT_EQ(info->tx_attr->inject_size, 256U);
  EXPECT_EQ(info->domain_attr->cq_data_size, 8U);
  EXPECT_EQ(info->domain_attr->mr_key_size, 8U);
  EXPECT_NE(info->tx_attr->msg_order & FI_ORDER_SAS, 0U);
  EXPECT_EQ(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
}

TEST(Info, AcceptsItsOwnEntryAsHints) {
  const auto offered = unhinted_entry();
  const auto again = query(offered.get());
  ASSERT_TRUE(again);
  EXPECT_EQ(again->caps, offered->caps);
  EXPECT_NE(again->src_addr, nullptr);
  EXPECT_EQ(again->src_addrlen, 64U);
  EXPECT_EQ(again->next, nullptr) << "one domain spans all rails";
}

TEST(Info, GivesOnlyThePrimaryCapabilitiesThatWereAskedFor) {
  constexpr std::uint64_t primary = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;
  for (const std::uint64_t wanted : std::initializer_list<std::uint64_t>{
           FI_MSG, FI_TAGGED, FI_RMA, FI_ATOMIC, FI_TAGGED | FI_DIRECTED_RECV}) {
    const auto info = query(hints_for(wanted).get());
    ASSERT_TRUE(info) << wanted;
    EXPECT_EQ(info->caps & primary, wanted);
    EXPECT_EQ((info->tx_attr->caps | info->rx_attr->caps) & primary, wanted);
  }
}

TEST(Info, AssumesEveryDirectionUnlessOneIsNamed) {
  constexpr std::uint64_t one_sided = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  const auto directions = [](std::uint64_t wanted) {
    return query(hints_for(wanted).get())->caps & (FI_SEND | FI_RECV | one_sided);
  };
  EXPECT_EQ(directions(FI_MSG), FI_SEND | FI_RECV);
  EXPECT_EQ(directions(FI_MSG | FI_SEND), FI_SEND);
  EXPECT_EQ(directions(FI_RMA), one_sided);
  EXPECT_EQ(directions(FI_TAGGED | FI_RMA | FI_READ), FI_SEND | FI_RECV | FI_READ);
}

TEST(Info, KeepsReceivingWhenOnlyTheTransmitSideIsSpeltOut) {
  const auto hints = hints_for(FI_MSG);
  hints->tx_attr->caps = FI_MSG | FI_SEND;
  EXPECT_NE(query(hints.get())->caps & FI_RECV, 0U);
}

TEST(Info, EchoesWhatTheApplicationChose) {
  for (const fi_threading threading : {FI_THREAD_DOMAIN, FI_THREAD_SAFE, FI_THREAD_COMPLETION}) {
    const auto hints = hints_for(FI_TAGGED | FI_LOCAL_COMM | FI_REMOTE_COMM);
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
    hints->domain_attr->threading = threading;
    hints->domain_attr->av_type = FI_AV_MAP;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->cq_data_size = 4;
    hints->ep_attr->mem_tag_format = 0x00c0'0000'7fff'ffff;
    hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
    hints->rx_attr->op_flags = FI_COMPLETION;
    const auto info = query(hints.get());
    ASSERT_TRUE(info);
    EXPECT_EQ(info->mode, 0U);
    EXPECT_EQ(info->domain_attr->threading, threading);
    EXPECT_EQ(info->domain_attr->av_type, FI_AV_MAP);
    EXPECT_GE(info->domain_attr->cq_data_size, 4U);
    EXPECT_EQ(info->ep_attr->mem_tag_format, hints->ep_attr->mem_tag_format);
    EXPECT_EQ(info->tx_attr->op_flags, hints->tx_attr->op_flags);
    EXPECT_EQ(info->rx_attr->op_flags, hints->rx_attr->op_flags);
  }
}

TEST(Info, KeepsOnlyTheRegistrationModesThatItUses) {
  const auto mode_for = [](int offered, std::uint32_t version = api_version) {
    const auto hints = hints_for(FI_RMA);
    hints->domain_attr->mr_mode = offered;
    const auto info = query(hints.get(), version);
    return info ? info->domain_attr->mr_mode : -1;
  };
  EXPECT_EQ(mode_for(0), 0);
  EXPECT_EQ(mode_for(FI_MR_ENDPOINT | FI_MR_LOCAL | FI_MR_RAW), 0);
  EXPECT_EQ(mode_for(FI_MR_VIRT_ADDR | FI_MR_LOCAL), FI_MR_VIRT_ADDR);
  EXPECT_EQ(mode_for(FI_MR_PROV_KEY), FI_MR_PROV_KEY);
  EXPECT_EQ(mode_for(FI_MR_ALLOCATED | FI_MR_MMU_NOTIFY), FI_MR_ALLOCATED);
  EXPECT_EQ(mode_for(FI_MR_BASIC), FI_MR_BASIC);
  EXPECT_EQ(mode_for(FI_MR_BASIC, FI_VERSION(1, 4)), FI_MR_BASIC);
  EXPECT_EQ(mode_for(FI_MR_SCALABLE, FI_VERSION(1, 4)), FI_MR_SCALABLE);
  EXPECT_THAT(mode_for(FI_MR_UNSPEC, FI_VERSION(1, 4)),
              testing::AnyOf(FI_MR_BASIC, FI_MR_SCALABLE));
}

TEST(Info, DescribesAnOpenDomainAsItWasOpened) {
  const auto ask = [](const Site& site, int mode, fi_threading threading = FI_THREAD_UNSPEC) {
    const auto hints = hints_for(FI_RMA);
    hints->domain_attr->domain = site.domain.get();
    hints->domain_attr->mr_mode = mode;
    hints->domain_attr->threading = threading;
    return query(hints.get());
  };
  constexpr int both = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
  const Site plain;
  const auto info = ask(plain, both | FI_MR_ALLOCATED);
  ASSERT_TRUE(info);
  EXPECT_EQ(info->domain_attr->domain, plain.domain.get());
  EXPECT_EQ(info->domain_attr->mr_mode, 0);
  EXPECT_EQ(info->domain_attr->threading, FI_THREAD_DOMAIN);
  EXPECT_FALSE(ask(plain, 0, FI_THREAD_SAFE));
  EXPECT_FALSE(ask(plain, FI_MR_BASIC));

  const Site addressed({.threading = FI_THREAD_SAFE, .mr_mode = both});
  EXPECT_TRUE(ask(addressed, both, FI_THREAD_DOMAIN));
  EXPECT_TRUE(ask(addressed, FI_MR_BASIC));
  EXPECT_FALSE(ask(addressed, FI_MR_PROV_KEY));

  const Site allocated({.mr_mode = FI_MR_ALLOCATED});
  EXPECT_EQ(ask(allocated, both | FI_MR_ALLOCATED)->domain_attr->mr_mode, FI_MR_ALLOCATED);
  EXPECT_FALSE(ask(allocated, both));
}

TEST(Info, RefusesWhatItCannotDoAndLogsWhy) {
  using Change = std::function<void(fi_info&)>;
  const std::vector<std::pair<const char*, Change>> refusals{
      {"FI_EP_MSG", [](fi_info& hints) { hints.ep_attr->type = FI_EP_MSG; }},
      {"FI_MULTICAST", [](fi_info& hints) { hints.caps |= FI_MULTICAST; }},
      {"FI_TRIGGER", [](fi_info& hints) { hints.caps |= FI_TRIGGER; }},
      {"FI_COLLECTIVE", [](fi_info& hints) { hints.caps |= FI_COLLECTIVE; }},
      {"FI_SHARED_AV", [](fi_info& hints) { hints.caps |= FI_SHARED_AV; }},
      {"FI_FENCE", [](fi_info& hints) { hints.tx_attr->caps = FI_MSG | FI_FENCE; }},
      {"FI_SOURCE_ERR", [](fi_info& hints) { hints.rx_attr->caps = FI_SOURCE_ERR; }},
      {"FI_SOCKADDR_IB", [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IB; }},
      {"inject_size", [](fi_info& hints) { hints.tx_attr->inject_size = 257; }},
      {"iov_limit", [](fi_info& hints) { hints.tx_attr->iov_limit = mib; }},
      {"iov_limit", [](fi_info& hints) { hints.rx_attr->iov_limit = mib; }},
      {"rma_iov_limit", [](fi_info& hints) { hints.tx_attr->rma_iov_limit = mib; }},
      {"size", [](fi_info& hints) { hints.tx_attr->size = SIZE_MAX; }},
      {"FI_ORDER_SAW", [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_SAW; }},
      {"comp_order", [](fi_info& hints) { hints.rx_attr->comp_order = FI_ORDER_STRICT; }},
      {"op_flags", [](fi_info& hints) { hints.tx_attr->op_flags = FI_COMMIT_COMPLETE; }},
      {"max_order_waw_size", [](fi_info& hints) { hints.ep_attr->max_order_waw_size = SIZE_MAX; }},
      {"cq_data_size", [](fi_info& hints) { hints.domain_attr->cq_data_size = 9; }},
      {"mr_iov_limit", [](fi_info& hints) { hints.domain_attr->mr_iov_limit = mib; }},
      {"max_ep_tx_ctx", [](fi_info& hints) { hints.domain_attr->max_ep_tx_ctx = 2; }},
      {"tx_ctx_cnt", [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = 2; }},
      {"rx_ctx_cnt", [](fi_info& hints) { hints.ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT; }},
      {"protocol", [](fi_info& hints) { hints.ep_attr->protocol = FI_PROTO_IWARP; }},
      {"auth_key", [](fi_info& hints) { hints.ep_attr->auth_key_size = 8; }},
      {"mlx5_0", [](fi_info& hints) { hints.domain_attr->name = strdup("mlx5_0"); }},
      {"%n%s", [](fi_info& hints) { hints.fabric_attr->name = strdup("%n%s"); }},
  };
  for (const auto& [reason, change] : refusals) {
    const auto hints = hints_for(FI_MSG | FI_RMA);
    change(*hints);
    const ProviderLog log;
    EXPECT_FALSE(query(hints.get())) << reason;
    EXPECT_THAT(ProviderLog::text(), HasSubstr(reason));
  }
}

TEST(Info, IsNeverLayeredUnderAUtilityProvider) {
  const auto all = query(nullptr);
  for (const fi_info* info = all.get(); info != nullptr; info = info->next) {
    EXPECT_THAT(info->fabric_attr->prov_name, testing::Not(HasSubstr("polyrail;")));
  }
  for (const char* layered : {"polyrail;ofi_rxm", "polyrail;ofi_rxd"}) {
    const auto hints = hints_for(FI_MSG);
    std::free(std::exchange(hints->fabric_attr->prov_name, strdup(layered)));
    EXPECT_FALSE(query(hints.get())) << layered;
  }
}

TEST(Info, TakesHintsWithoutAttributes) {
  const auto named = hints_for(0);
  fi_info hints{};
  hints.fabric_attr = named->fabric_attr;
  const auto info = query(&hints);
  ASSERT_TRUE(info);
  EXPECT_EQ(info->caps & every_capability, every_capability);
}

TEST(Info, CannotNameAPeerByHostAndPort) {
  const ProviderLog log;
  fi_info* info = nullptr;
  EXPECT_EQ(fi_getinfo(api_version, "127.0.0.1", "4711", 0, hints_for(FI_MSG).get(), &info),
            -FI_ENODATA);
  EXPECT_THAT(ProviderLog::text(), HasSubstr("fi_getname"));
}

TEST(Info, ReturnsTheDestinationThatTheHintsName) {
  const Node node;
  const Buffer name = node.name();
  const auto hints = hints_for(FI_MSG);
  hints->dest_addr = std::memcpy(std::malloc(name.size()), name.data(), name.size());
  hints->dest_addrlen = name.size();
  const auto info = query(hints.get());
  ASSERT_TRUE(info);
  ASSERT_EQ(info->dest_addrlen, name.size());
  EXPECT_EQ(std::memcmp(info->dest_addr, name.data(), name.size()), 0);
}

TEST(Info, ABadSettingIsAnErrorThatNamesIt) {
  const Site site;
  const ProviderLog log;
  setenv("POLYRAIL_PEER_TIMEOUT", "soon", 1);
  fid_domain* domain = nullptr;
  EXPECT_EQ(fi_domain(site.fabric.get(), site.info.get(), &domain, nullptr), -FI_EINVAL);
  unsetenv("POLYRAIL_PEER_TIMEOUT");
  EXPECT_THAT(ProviderLog::text(), HasSubstr("POLYRAIL_PEER_TIMEOUT"));
}

TEST(Info, OffersDeviceMemoryExactlyWhereTheDriverIsInstalled) {
  const auto rails = Context({.rails = "shm"}).rails();
  const bool installed = std::ranges::find(rails, "cuda", &RailInfo::name)->available;
  EXPECT_EQ(query(hints_for(FI_TAGGED | FI_HMEM).get()) != nullptr, installed);
  EXPECT_EQ((query(hints_for(0).get())->caps & FI_HMEM) != 0, installed);
}

}  // namespace
}  // namespace polyrail::test
