// A caller's buffers, used up from the front as a link moves them.
#pragma once

#include <polyrail/operation.h>
#include <sys/uio.h>

#include <algorithm>
#include <span>
#include <vector>

namespace polyrail::rail {

class PartCursor {
 public:
  [[nodiscard]] bool empty() const noexcept { return next_ == parts_.size(); }
  [[nodiscard]] std::span<const Bytes> rest() const noexcept {
    return std::span(parts_).subspan(next_);
  }

  // To be filled anew.
  std::vector<Bytes>& reset() noexcept {
    parts_.clear();
    next_ = 0;
    return parts_;
  }

  // Lists as many as fit, and returns how many that is.
  std::size_t list(std::span<iovec> out) const noexcept {
    const std::size_t count = std::min(out.size(), rest().size());
    for (std::size_t i = 0; i < count; ++i) {
      out[i] = {.iov_base = rest()[i].data(), .iov_len = rest()[i].size()};
      __builtin_prefetch(rest()[i].data());  // the kernel would wait for each in turn
    }
    return count;
  }

  // Shows `visit` up to `length` bytes, stretch by stretch, and returns how many there were.
  template <typename Visit>
  std::size_t advance(std::size_t length, Visit visit) noexcept {
    std::size_t done = 0;
    while (done < length && !empty()) {
      Bytes& part = parts_[next_];
      const std::size_t step = std::min(length - done, part.size());
      visit(part.first(step), done);
      part = part.subspan(step);
      done += step;
      if (part.empty()) ++next_;
    }
    return done;
  }
  std::size_t advance(std::size_t length) noexcept {
    return advance(length, [](Bytes, std::size_t) {});
  }

 private:
  std::vector<Bytes> parts_;
  std::size_t next_ = 0;
};

}  // namespace polyrail::rail
