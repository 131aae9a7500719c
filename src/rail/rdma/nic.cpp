#include "rail/rdma/nic.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "memory/walk.h"
#include "os/address_space.h"
#include "os/system.h"

namespace polyrail::rail::rdma {
namespace {

// An estimate: it only has to be far above the cost of a copy.
constexpr Cost cost_of_a_pin{.fixed = 30'000, .per_byte = 0.1};

// The low half of a key with which the range does not wrap round. Throws Error.
std::uint32_t draw_displacement(os::Extent range) {
  for (;;) {
    const auto drawn = static_cast<std::uint32_t>(os::random_number());
    if (remote_address(drawn, range.begin) < remote_address(drawn, range.end)) return drawn;
  }
}

}  // namespace

void make_non_blocking(int descriptor) {
  must(fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK),
       "cannot set up its events");
}

Nic::Nic(ibv_device& device)
    : context_(own(call_opening(library().open_device, &device), "cannot open it")),
      commands_(context_->cmd_fd),
      events_(context_->async_fd),
      domain_(own(library().alloc_pd(context()), "cannot make a protection domain")) {
  const Library& calls = library();
  must(calls.query_device(context(), &limits_), "cannot ask for its limits");
  make_non_blocking(event_descriptor());
  if (efadv_device_attr efa{};
      calls.why_no_efa.empty() && calls.efa_query_device(context(), &efa, sizeof efa) == 0) {
    efa_ = efa;
  }
  const char* const name = calls.get_device_name(&device);
  name_ = fmt::format("{}:{}", efa_ ? "efa" : "verbs", name);
  node_ = os::node_of_device("infiniband", name);
  survives_fork_ = calls.fork_status != nullptr && calls.fork_status() != IBV_FORK_DISABLED;
}

// Each is acknowledged at once, since destroying its object waits for that. A queue pair that has
// failed also says so in its completions.
void Nic::take_events() noexcept {
  const std::lock_guard lock(mutex_);
  for (ibv_async_event event{}; library().get_async_event(context(), &event) == 0;) {
    if (event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED) {
      try {
        drained_.insert(event.element.qp->qp_num);
      } catch (const std::bad_alloc&) {
        // Its link waits for a while instead.
      }
    } else {
      changes_.fetch_add(1, std::memory_order_relaxed);
    }
    library().ack_async_event(&event);
  }
}

bool Nic::took_last_receive(std::uint32_t queue) noexcept {
  const std::lock_guard lock(mutex_);
  return drained_.erase(queue) != 0;
}

memory::Registrar::Facts Nic::facts() const noexcept {
  return {.name = name_,
          .cost = cost_of_a_pin,
          .max_pins = static_cast<std::uint64_t>(limits_.max_mr),
          .max_bytes = limits_.max_mr_size,
          .locks_memory = true,
          .lends_to_strangers = true};
}

// The low bits of the addresses stay, so that the device can still use huge pages.
int Nic::make_pin(ConstBytes range, int dmabuf, Access access, memory::Pin& made) noexcept {
  if (range.size() > limits_.max_mr_size) return EFBIG;
  const Library& calls = library();
  const bool lent = access == Access::read;
  const int rights = lent ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_LOCAL_WRITE;
  const os::Extent extent = os::Extent::of(range);
  std::uint32_t displacement = 0;
  try {
    if (lent && calls.reg_mr_iova2 != nullptr) displacement = draw_displacement(extent);
  } catch (const std::exception&) {
    return EIO;
  }
  const std::uint64_t address = remote_address(displacement, extent.begin);
  void* const start = memory::pointer_to(extent.begin);
  ibv_mr* region = nullptr;
  if (dmabuf >= 0) {
    region = calls.reg_dmabuf_mr(domain(), extent.begin % os::page_bytes(), range.size(), address,
                                 dmabuf, rights);
  } else if (displacement != 0) {
    region = calls.reg_mr_iova2(domain(), start, range.size(), address, rights);
  } else {
    region = calls.reg_mr(domain(), start, range.size(), rights);
  }
  if (region == nullptr) return errno != 0 ? errno : EINVAL;
  made = {.key = lent ? (std::uint64_t{region->rkey} << 32U) | displacement : region->lkey,
          .handle = region};
  return 0;
}

int Nic::pin(ConstBytes range, Access access, memory::Pin& made) noexcept {
  return make_pin(range, -1, access, made);
}

int Nic::pin_gpu(ConstBytes range, int dmabuf, Access access, memory::Pin& made) noexcept {
  if (dmabuf >= 0 && library().reg_dmabuf_mr == nullptr) return EOPNOTSUPP;
  return make_pin(range, dmabuf, access, made);
}

std::string Nic::explain(std::size_t bytes, bool on_gpu, int error) const {
  if (!on_gpu) return describe_failure(fmt::format("{} bytes cannot be pinned", bytes), error);
  return os::describe_error("GPU memory cannot be pinned", error) +
         "; that needs a driver and a kernel with dmabuf, or the nvidia-peermem module";
}

void Nic::unpin(const memory::Pin& pin) noexcept { Destroy{}(static_cast<ibv_mr*>(pin.handle)); }

}  // namespace polyrail::rail::rdma
