// Takes a worker's active messages, and runs their handlers in the order in which each peer sent.
#pragma once

#include <ucp/api/ucp.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "active_head.h"
#include "datatype.h"
#include "flow.h"

namespace polyrail::ucp {

class ActiveMessages : Immovable {
 public:
  // At most one of the two callbacks is set.
  struct Handler {
    ucp_am_recv_callback_t callback = nullptr;
    ucp_am_callback_t older_callback = nullptr;  // takes neither a header nor a payload
    void* argument = nullptr;
    bool keeps_data = false;
  };

  ActiveMessages(ucp_worker& worker, std::size_t alignment) noexcept;

  void set_handler(std::uint16_t id, const Handler& handler);
  // These take what a handler got as its data. They throw Error for anything else.
  void receive(void* data, Request& request, const Described& described);
  void drop(void* data);

 private:
  struct Inbox : Task {
    explicit Inbox(ActiveMessages& messages) noexcept;

    ActiveMessages& owner;
    std::shared_ptr<std::byte[]> bytes;  // NOLINT(*-c-arrays): a running handler shares them
  };

  // What a handler may keep: a copy of the data, or else the right to a payload.
  struct Held {
    Staging storage;
    Bytes data;
    Peer sender{};
    std::optional<Payload> payload{};
    std::uint64_t serial = 0;
  };

  struct Arrival {
    [[nodiscard]] Bytes header() const noexcept { return bytes.last(head.header_bytes); }
    [[nodiscard]] Bytes front() const noexcept {
      return bytes.first(bytes.size() - head.header_bytes);
    }
    [[nodiscard]] Payload payload() const noexcept;

    Peer sender;
    Head head;
    Bytes bytes;
  };

  // A message whose payload we fetch for its handler, or one that has arrived behind such.
  struct Waiting {
    Arrival arrival;
    std::vector<std::byte> copy;
    std::optional<Held> fetched{};
  };

  struct Line {
    ActiveMessages& owner;
    std::uint32_t peer_index;
    std::deque<Waiting> waiting{};
  };

  void post(Inbox& inbox);
  void on_inbox(Inbox& inbox, const Completion& completion);
  void arrive(const Arrival& arrival);
  [[nodiscard]] bool must_fetch(const Arrival& arrival) const noexcept;
  void advance(Line& line);
  void fetch(Line& line);
  void deliver(const Arrival& arrival, std::optional<Held> held);
  ucs_status_t call(const Handler& handler, const Arrival& arrival, Bytes data, std::uint64_t flag);
  [[nodiscard]] Held make_room(std::size_t bytes) const;
  Held take(void* data);
  // Gives a request that nobody holds.
  Request& own_request();
  void receive_payload(Peer sender, Payload payload, Request& request, const Described& described);

  ucp_worker& worker_;
  const std::size_t alignment_;
  std::vector<Handler> handlers_;
  std::array<Inbox, 2> inboxes_;
  std::map<void*, Held> held_;
  std::map<std::uint32_t, Line> lines_;
};

}  // namespace polyrail::ucp
