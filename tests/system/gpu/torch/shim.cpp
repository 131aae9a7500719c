// Just enough of the API in C for tensors_test.py to call it by ctypes. A process has one endpoint
// and one peer. Each call waits, and gives "ok" or what went wrong.
#include <polyrail/polyrail.h>

#include <optional>
#include <string>

namespace polyrail::test {
namespace {

constexpr std::chrono::seconds patience{30};
constexpr std::uint64_t region_id = 1;

struct Shim {
  Context context{{.rails = "cuda_ipc,shm"}};
  Region region;
  Endpoint endpoint{context};
  Peer peer;
};
std::optional<Shim> shim;

template <typename Call>
const char* answer(const Call& call) {
  static std::string text;
  try {
    text = call();
  } catch (const Error& error) {
    text = error.what();
  }
  return text.c_str();
}

const char* outcome(Request request) {
  return to_string(shim->endpoint.wait(request, patience).status);
}

// A null handle is a stream too, so "none" needs another value.
CudaStream stream_of(std::intptr_t handle) {
  return handle < 0 ? CudaStream{} : CudaStream(reinterpret_cast<void*>(handle));
}

}  // namespace

extern "C" {

// Gives the address.
const char* shim_open() {
  return answer([] { return shim.emplace().endpoint.address().text(); });
}

const char* shim_connect(const char* address) {
  return answer([&] {
    shim->peer = shim->endpoint.add_peer(Address::from_text(address));
    return "ok";
  });
}

const char* shim_close() {
  const Status status = shim->endpoint.close(patience).status;
  shim.reset();
  return to_string(status);
}

const char* shim_send(const std::byte* start, std::size_t size, std::intptr_t stream) {
  return outcome(shim->endpoint.send(shim->peer, 0, {start, size}, {.after = stream_of(stream)}));
}

const char* shim_receive(std::byte* start, std::size_t size, std::intptr_t stream) {
  return outcome(
      shim->endpoint.receive(shim->peer, 0, {start, size}, {.after = stream_of(stream)}));
}

const char* shim_expose(std::byte* start, std::size_t size) {
  return answer([&] {
    shim->region = shim->context.expose(Bytes(start, size), Access::write, {.id = region_id});
    return "ok";
  });
}

const char* shim_revoke() { return to_string(shim->region.revoke(patience)); }

const char* shim_write_pages(const std::byte* start, std::size_t size, std::intptr_t stream,
                             const std::uint32_t* ours, const std::uint32_t* theirs,
                             std::size_t count, std::size_t page_bytes) {
  return outcome(shim->endpoint.write_pages(
      ConstBytes(start, size), {ours, count}, shim->endpoint.import(shim->peer, region_id),
      {theirs, count}, {.page_bytes = page_bytes}, {.after = stream_of(stream)}));
}

std::uint64_t shim_bytes_over_ipc() {
  for (const RailTraffic& rail : shim->endpoint.traffic()) {
    if (rail.name == "cuda_ipc") return rail.bytes_sent + rail.bytes_received;
  }
  return 0;
}
}

}  // namespace polyrail::test
