// A list of pages that can start out as a view of the caller's. A GPU copy that starts during the
// call takes its own copy of the list, and a long list is slow to copy twice.
#pragma once

#include <polyrail/transfer.h>

#include <utility>
#include <vector>

namespace polyrail::memory {

class PageVector {
 public:
  PageVector() = default;
  explicit PageVector(std::vector<std::uint32_t> pages) noexcept
      : own_(std::move(pages)), view_(own_) {}
  PageVector(const PageVector& other) : own_(other.view_.begin(), other.view_.end()), view_(own_) {}
  PageVector(PageVector&& other) noexcept
      : own_(std::move(other.own_)), view_(std::exchange(other.view_, {})) {}
  PageVector& operator=(PageVector other) noexcept {
    own_.swap(other.own_);
    std::swap(view_, other.view_);
    return *this;
  }
  ~PageVector() = default;

  // `pages` must last until keep() is called, or this is replaced.
  static PageVector borrow(PageList pages) noexcept {
    PageVector made;
    made.view_ = pages;
    return made;
  }
  void keep() {
    if (own_.empty()) own_.assign(view_.begin(), view_.end());
    view_ = own_;
  }

  [[nodiscard]] PageList list() const noexcept { return view_; }
  [[nodiscard]] bool empty() const noexcept { return view_.empty(); }
  [[nodiscard]] std::size_t size() const noexcept { return view_.size(); }
  std::uint32_t operator[](std::size_t index) const noexcept { return view_[index]; }

 private:
  std::vector<std::uint32_t> own_;
  PageList view_;
};

}  // namespace polyrail::memory
