// UCP has no back-pressure. What the library refuses as `busy` waits in a backlog, and so does all
// that is posted behind it.
#pragma once

#include <functional>
#include <list>
#include <new>
#include <utility>

#include "dispatcher.h"

namespace polyrail::ucp {

struct Blocked;

class Backlog : public Hook<Blocked> {
 public:
  // The backlog is in `blocked` while it holds anything.
  Backlog(Dispatcher& dispatcher, List<Backlog, Blocked>& blocked) noexcept
      : dispatcher_(dispatcher), blocked_(blocked) {}

  // `post` calls the library. It is not called while others wait.
  template <typename Post>
  [[gnu::always_inline]] Posting attempt(Post& post) const noexcept {
    return listed() ? Posting{.status = Status::busy} : post();
  }

  // Sees to it that the task ends, whatever attempt() gave. It never ends within this call.
  template <typename Post>
  [[gnu::always_inline]] void follow(Task& task, Posting attempted, Post&& post) noexcept {
    if (attempted.status != Status::busy) [[likely]]
      return settle(task, attempted);
    queue(task, std::forward<Post>(post));
  }

  template <typename Post>
  void submit(Task& task, Post post) noexcept {
    const Posting attempted = attempt(post);
    follow(task, attempted, std::move(post));
  }

  // Posts something with no context, whose end concerns nobody.
  template <typename Post>
  void forget(Post post) noexcept {
    submit(dispatcher_.nobody, std::move(post));
  }

  // Ends the tasks that have been withdrawn, wherever they wait.
  void sweep() noexcept {
    entries_.remove_if([this](const Entry& entry) {
      if (entry.task->withdrawn) dispatcher_.defer(*entry.task, Status::cancelled);
      return entry.task->withdrawn;
    });
  }

  // Posts from the front, until the library is busy again.
  void drain() noexcept {
    for (; !entries_.empty(); entries_.pop_front()) {
      const Entry& entry = entries_.front();
      const Posting posting = entry.post();
      if (posting.status == Status::busy) return;
      settle(*entry.task, posting);
    }
    unlink();
  }

 private:
  struct Entry {
    Task* task;
    std::function<Posting()> post;
  };

  template <typename Post>
  [[gnu::noinline, gnu::cold]] void queue(Task& task, Post post) noexcept {
    try {
      entries_.push_back({&task, std::move(post)});
      blocked_.include(*this);
    } catch (const std::bad_alloc&) {
      dispatcher_.defer(task, Status::out_of_resources);
    }
  }

  void settle(Task& task, Posting posting) const noexcept {
    if (posting && posting.id != 0) [[likely]] {
      task.id = posting.id;
    } else {
      dispatcher_.defer(task, posting.status);
    }
  }

  Dispatcher& dispatcher_;
  List<Backlog, Blocked>& blocked_;
  std::list<Entry> entries_;
};

}  // namespace polyrail::ucp
