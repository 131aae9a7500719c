// Where the endpoints of one host find each other's sockets: by an abstract name within a network
// namespace, and by a file in POLYRAIL_SHM_DIRECTORY across them.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/immovable.h"
#include "os/fd.h"
#include "rail/services.h"

namespace polyrail::rail::shm {

class Name {
 public:
  // The name is abstract, and so leaves no file, if `directory` is empty.
  Name(std::string_view directory, std::uint64_t identity);

  // Neither blocks. Both give nothing, and errno, on failure.
  [[nodiscard]] os::Fd bind() const noexcept;
  [[nodiscard]] os::Fd connect(int type = SOCK_STREAM) const noexcept;

  // Empty for an abstract name.
  [[nodiscard]] const char* path() const noexcept { return &address_.sun_path[0]; }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size_ = 0;
};

struct Whereabouts {
  std::optional<Name> name{};  // to dial
  int error = ECONNREFUSED;    // if there is none. Any other means that the search itself failed
};

Whereabouts locate(const Services& services, const wire::AddressInfo& peer);

// A socket bound to the endpoint's abstract name. Throws Error.
os::Fd bind_socket(std::uint64_t identity);

// The endpoint's file in the directory, which goes when this does.
class SocketFile : Immovable {
 public:
  SocketFile(std::string_view directory, std::uint64_t identity) : name_(directory, identity) {}
  ~SocketFile();

  // Binds a socket to the file. Call it only once. Throws Error.
  os::Fd bind();

 private:
  Name name_;
  bool made_ = false;
};

// Removes the files of endpoints that ended without closing. Throws Error if there is no such
// directory.
void sweep_directory(const std::string& directory);

}  // namespace polyrail::rail::shm
