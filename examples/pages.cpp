// One process writes pages into another's cache, and notifies it. The owner's address and key reach
// the writer through a pipe.
#include <polyrail/polyrail.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>

namespace {

constexpr std::size_t page_bytes = 16384;
constexpr std::size_t cache_pages = 8;
// Page writer_pages[i] goes to page owner_pages[i].
constexpr std::array<std::uint32_t, 3> writer_pages{0, 1, 5};
constexpr std::array<std::uint32_t, 3> owner_pages{7, 2, 3};
constexpr std::uint64_t request_id = 42;
constexpr std::chrono::seconds patience{10};

void check(polyrail::Status status) {
  if (status != polyrail::Status::ok) throw polyrail::Error(status, polyrail::to_string(status));
}

polyrail::Bytes page(const polyrail::Memory& cache, std::uint32_t number) {
  return cache.bytes().subspan(number * page_bytes, page_bytes);
}

std::byte contents_of(std::uint32_t writer_page) { return static_cast<std::byte>(writer_page + 1); }

void own_cache(int to_writer) {
  const polyrail::Context context;
  // Any memory can be exposed. A peer on this host maps this kind, and copies with no system call.
  const polyrail::Memory cache = context.allocate(cache_pages * page_bytes);
  polyrail::Region region = context.expose(cache.bytes(), polyrail::Access::write);
  polyrail::Endpoint endpoint{context};

  std::string invitation = endpoint.address().text() + '\n';
  for (const std::byte byte : region.key()) invitation += static_cast<char>(byte);
  if (write(to_writer, invitation.data(), invitation.size()) < 0) {
    throw std::runtime_error("write failed");
  }
  close(to_writer);

  // The pages would land without this call. The notification follows their last byte.
  std::array<polyrail::Completion, 1> notification{};
  check(endpoint.wait(notification, patience).status);
  for (std::size_t i = 0; i < owner_pages.size(); ++i) {
    const auto right =
        std::ranges::count(page(cache, owner_pages[i]), contents_of(writer_pages[i]));
    if (right != page_bytes) throw std::runtime_error("a page is wrong");
  }

  // From here on the key is useless, and no late byte can land.
  check(region.revoke(patience));
  std::cout << "request " << notification[0].data << ": " << notification[0].bytes / page_bytes
            << " pages arrived\n";
}

void write_cache(int from_owner) {
  std::string invitation;
  for (char letter = 0; read(from_owner, &letter, 1) == 1;) invitation += letter;
  const std::string address = invitation.substr(0, invitation.find('\n'));
  const std::string key = invitation.substr(address.size() + 1);

  const polyrail::Context context;
  const polyrail::Memory cache = context.allocate(cache_pages * page_bytes);
  for (const auto number : writer_pages)
    std::ranges::fill(page(cache, number), contents_of(number));

  polyrail::Endpoint endpoint{context};
  const polyrail::Peer owner = endpoint.add_peer(polyrail::Address::from_text(address));
  const polyrail::Remote remote = endpoint.import(owner, std::as_bytes(std::span(key)));
  const polyrail::Request request =
      endpoint.write_pages(cache.bytes(), writer_pages, remote, owner_pages,
                           {.page_bytes = page_bytes}, {.notify = request_id});
  check(endpoint.wait(request, patience).status);
}

}  // namespace

int main() try {
  std::array<int, 2> pipe_ends{};
  if (pipe(pipe_ends.data()) != 0) throw std::runtime_error("pipe failed");

  // A context belongs to the process that made it, so each makes its own after the fork.
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("fork failed");
  if (child == 0) {
    close(pipe_ends[1]);
    write_cache(pipe_ends[0]);
    return 0;
  }

  own_cache(pipe_ends[1]);
  int child_status = 0;
  return waitpid(child, &child_status, 0) == child && child_status == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "pages: " << error.what() << '\n';
  return 1;
}
