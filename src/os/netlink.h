// What the kernel knows of routes and carriers.
#pragma once

#include <string>

#include "os/fd.h"
#include "wire/address_info.h"

namespace polyrail::os {

class Routes {
 public:
  Routes() noexcept;

  // Returns whether a route from `from` to `to` leaves by the interface, and false if the kernel
  // will not say.
  [[nodiscard]] bool lead(const wire::Ip& from, const wire::Ip& to,
                          const std::string& interface) const noexcept;

 private:
  Fd socket_;
};

class CarrierWatch {
 public:
  CarrierWatch() noexcept;

  // The descriptor is readable once any interface has changed. It is -1 if the kernel will not
  // tell.
  [[nodiscard]] int descriptor() const noexcept { return socket_.get(); }
  // Drops the queued messages unread: after an overflow, only asking afresh would be right anyway.
  void drain() const noexcept;
  // Returns false also for an interface that is down or gone, and true if the kernel will not say.
  [[nodiscard]] bool has_carrier(const std::string& interface) const noexcept;

 private:
  Fd socket_;
};

}  // namespace polyrail::os
