#include "rail/shm/names.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <polyrail/status.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <thread>
#include <vector>

#include "base/setting_types.h"
#include "base/words.h"
#include "os/credentials.h"

namespace polyrail::rail::shm {
namespace {

constexpr std::string_view name_prefix = "polyrail-";
constexpr std::size_t identity_digits = 16;

static_assert(setting_types::Directory::longest + 1 + name_prefix.size() + identity_digits <
              sizeof(sockaddr_un::sun_path));

os::Fd open_socket(int type) {
  return os::Fd::open([&] { return ::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

bool is_socket_file(const Name& name) {
  struct stat file{};
  return ::lstat(name.path(), &file) == 0 && S_ISSOCK(file.st_mode);
}

// A live socket answers a caller of the wrong type with EPROTOTYPE, even before it listens, and its
// owner notices nothing.
bool is_stale(const Name& name) {
  return is_socket_file(name) && !name.connect(SOCK_DGRAM) && errno == ECONNREFUSED;
}

}  // namespace

Name::Name(std::string_view directory, std::uint64_t identity) {
  const std::string text = fmt::format("{}{}{}{:0{}x}", directory, directory.empty() ? '\0' : '/',
                                       name_prefix, identity, identity_digits);
  const std::size_t length = text.copy(&address_.sun_path[0], sizeof address_.sun_path - 1);
  size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length);
}

os::Fd Name::bind() const noexcept {
  os::Fd socket = open_socket(SOCK_STREAM);
  if (socket && ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address_), size_) != 0) {
    socket.reset();
  }
  return socket;
}

os::Fd Name::connect(int type) const noexcept {
  os::Fd socket = open_socket(type);
  if (socket && ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address_), size_) != 0) {
    socket.reset();
  }
  return socket;
}

Whereabouts locate(const Services& services, const wire::AddressInfo& peer) {
  if (!peer.shm) return {};
  if (const std::string& directory = services.settings.shm_directory; !directory.empty()) {
    const Name file(directory, peer.identity);
    if (is_socket_file(file)) return {.name = file};
  }
  const Name abstract({}, peer.identity);
  if (peer.host == services.host) return {.name = abstract};
  // A container may have a boot id of its own, or no /proc, and yet share our network namespace.
  // But anybody can take the name of a peer that is elsewhere, and so keep us from reaching it.
  const os::Fd probe = abstract.connect();
  if (!probe) return {.error = errno};
  return os::identify_peer(probe).same_user ? Whereabouts{.name = abstract} : Whereabouts{};
}

os::Fd bind_socket(std::uint64_t identity) {
  os::Fd socket = Name({}, identity).bind();
  if (!socket) os::throw_error("cannot open a Unix socket for the shm rail");
  return socket;
}

SocketFile::~SocketFile() {
  if (made_) ::unlink(name_.path());
}

// As with an abstract name, whoever can see the socket may call, and then needs the secret.
os::Fd SocketFile::bind() {
  os::Fd socket = name_.bind();
  if (!socket) os::throw_error("cannot make a socket in POLYRAIL_SHM_DIRECTORY");
  made_ = true;
  // The first way needs /proc, and a recent C library.
  if (::fchmodat(AT_FDCWD, name_.path(), DEFFILEMODE, AT_SYMLINK_NOFOLLOW) != 0 &&
      is_socket_file(name_)) {
    ::chmod(name_.path(), DEFFILEMODE);
  }
  return socket;
}

// On older kernels a socket that is being bound looks stale for a moment, so each gets two looks.
void sweep_directory(const std::string& directory) {
  os::reserve_standard_descriptors();
  std::error_code error;
  std::filesystem::directory_iterator entry(directory, error);
  if (error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory) {
    throw Error(Status::invalid_argument,
                fmt::format("POLYRAIL_SHM_DIRECTORY={}: {}; make or mount the directory first",
                            words::quoted(directory), error.message()));
  }
  std::vector<Name> stale;
  for (; !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    const std::string file = entry->path().filename();
    if (!file.starts_with(name_prefix)) continue;
    // The name is made afresh from the number, so it can only be one that an endpoint would have.
    std::uint64_t identity = 0;
    std::from_chars(file.data() + name_prefix.size(), file.data() + file.size(), identity, 16);
    if (const Name name(directory, identity); is_stale(name)) stale.push_back(name);
  }
  if (!stale.empty()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  for (const Name& name : stale) {
    if (is_stale(name)) ::unlink(name.path());
  }
}

}  // namespace polyrail::rail::shm
