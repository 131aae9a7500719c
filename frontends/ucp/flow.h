// A flow serves one request with any number of the library's operations, its pieces.
#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <iterator>
#include <list>
#include <memory>
#include <new>
#include <utility>

#include "backlog.h"
#include "request.h"

namespace polyrail::ucp {

class Buffer;
struct Flows;

// A buffer of our own, which is not cleared.
using Staging = std::unique_ptr<std::byte[]>;  // NOLINT(*-c-arrays)

inline Staging make_staging(std::size_t size) {
  return std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-c-arrays)
}

// A flow is made with `new`, and deletes itself when it has ended. Its worker deletes any that are
// left.
class Flow : public Hook<Flows>, protected Task {
 public:
  virtual ~Flow() = default;

  // Stops the flow, whatever that loses. The request ends in a later call, once its memory is
  // quiet.
  void cancel() noexcept;
  // Gives the receive that waits for the first part of a message, if the flow has one.
  [[nodiscard]] virtual Task* matching_task() noexcept { return nullptr; }
  // Returns whether bytes are still to be handed to the library.
  [[nodiscard]] virtual bool has_unposted() const noexcept { return false; }

 protected:
  struct Piece : Task {
    Piece(Flow& owner, Staging buffer) noexcept
        : Task(&Flow::on_piece_end), flow(owner), staging(std::move(buffer)) {}

    Flow& flow;
    const Staging staging;
    std::list<Piece>::iterator place;
    bool ended = false;
    Completion result;
  };

  explicit Flow(Request& request) noexcept;

  // Adds a piece, unless it ends within the call. `post` takes the context, and calls the library.
  template <typename Post>
  void launch(Backlog& backlog, Post post, Staging staging = {}) {
    Piece& piece = pieces_.emplace_back(*this, std::move(staging));
    piece.place = std::prev(pieces_.end());
    auto bound = [post = std::move(post), task = static_cast<Task*>(&piece)] { return post(task); };
    const Posting attempted = backlog.attempt(bound);
    if (is_done(attempted)) return pieces_.pop_back();
    backlog.follow(piece, attempted, std::move(bound));
  }

  // Fails the flow if no message could have this buffer.
  void check(const Buffer& buffer);
  // Keeps the first failure, and withdraws the pieces that are under way.
  void fail(ucs_status_t status) noexcept;
  // Runs a step, unless the flow has failed.
  template <typename Step>
  void attempt(Step step) noexcept {
    try {
      if (failure_ == UCS_OK) step();
    } catch (const std::bad_alloc&) {
      fail(UCS_ERR_NO_MEMORY);
    }
  }
  // Ends the flow if nothing is left to wait for, so it may be gone afterwards.
  void end_if_idle() noexcept;
  // Does the same from a later call of progress.
  void look_again() noexcept;

  // Takes a piece whose `result` is a success or a truncation, and removes it sooner or later.
  virtual void on_piece(Piece& piece) { pieces_.erase(piece.place); }
  // Comes last, and gives the request's status.
  virtual ucs_status_t conclude() noexcept = 0;

  ucp_worker& worker_;
  Request& request_;
  std::list<Piece> pieces_;
  ucs_status_t failure_ = UCS_OK;

 private:
  static void on_piece_end(Task& task, const Completion& completion) noexcept;
};

}  // namespace polyrail::ucp
