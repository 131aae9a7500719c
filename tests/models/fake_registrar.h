// A strict device that pins memory. It fails the test for a pin that is undone twice, or never.
#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <array>
#include <functional>
#include <map>
#include <mutex>

#include "memory/registrar.h"
#include "os/address_space.h"
#include "support/descriptor.h"
#include "support/pattern.h"

namespace polyrail::test {

class FakeRegistrar final : public memory::Registrar {
 public:
  FakeRegistrar() = default;
  explicit FakeRegistrar(const Facts& facts) : stated(facts) {}
  ~FakeRegistrar() override { EXPECT_EQ(pins(), 0U) << "pins have leaked"; }

  [[nodiscard]] Facts facts() const noexcept override { return stated; }

  int pin(ConstBytes range, Access access, memory::Pin& made) noexcept override {
    const os::Extent extent = os::Extent::of(range);
    EXPECT_FALSE(range.empty());
    if (const int error = refusal ? refusal(extent, access) : 0; error != 0) return error;
    const os::Extent pages = extent.aligned(getpagesize());
    const int populate =
        memory::allows(Access::read, access) ? MADV_POPULATE_READ : MADV_POPULATE_WRITE;
    if (madvise(reinterpret_cast<void*>(pages.begin), pages.size(), populate) != 0) return EFAULT;

    const std::lock_guard lock(mutex_);
    made.key = ++last_key_;
    pins_[made.key] = holds_pages ? hold(range) : Pipe{};
    return 0;
  }

  void unpin(const memory::Pin& pin) noexcept override {
    const std::lock_guard lock(mutex_);
    EXPECT_EQ(pins_.erase(pin.key), 1U) << "there is no such pin";
  }

  [[nodiscard]] std::size_t pins() const {
    const std::lock_guard lock(mutex_);
    return pins_.size();
  }

  [[nodiscard]] bool has(std::uint64_t key) const {
    const std::lock_guard lock(mutex_);
    return pins_.contains(key);
  }

  // What the device would read through a pin now. It needs `holds_pages`.
  [[nodiscard]] Buffer read(std::uint64_t key) const {
    const std::lock_guard lock(mutex_);
    const Pipe copy = make_pipe();
    Buffer bytes(checked(tee(pins_.at(key).out.get(), copy.in.get(), INT32_MAX, 0), "tee"));
    checked(::read(copy.out.get(), bytes.data(), bytes.size()), "read");
    return bytes;
  }

  static constexpr Facts usual{.name = "fake", .cost = {.fixed = 5000, .per_byte = 0.01}};

  Facts stated = usual;
  // Gives the errno for a pin, or 0.
  std::function<int(os::Extent, Access)> refusal;
  // Takes references to the very pages, as a driver does: at most 16 of them.
  bool holds_pages = false;

 private:
  struct Pipe {
    Descriptor out, in;
  };

  static Pipe make_pipe() {
    std::array<int, 2> ends{};
    checked(pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK), "pipe2");
    return {{ends[0], "pipe2"}, {ends[1], "pipe2"}};
  }

  static Pipe hold(ConstBytes range) {
    Pipe pipe = make_pipe();
    const iovec pages{const_cast<std::byte*>(range.data()), range.size()};
    EXPECT_EQ(vmsplice(pipe.in.get(), &pages, 1, SPLICE_F_NONBLOCK), std::ssize(range));
    return pipe;
  }

  mutable std::mutex mutex_;
  std::uint64_t last_key_ = 0;
  std::map<std::uint64_t, Pipe> pins_;
};

}  // namespace polyrail::test
