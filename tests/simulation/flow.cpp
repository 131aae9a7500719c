#include "simulation/flow.h"

#include <algorithm>
#include <bit>

#include "engine/closing.h"
#include "engine/core/completions.h"

namespace polyrail::sim {

bool Flow::excuses(const Party& own, Status status) const {
  using enum Party::Fate;
  const Party& them = &own == &from_ ? to_ : from_;
  const Party::Fate other = them.fate;
  switch (status) {
    case Status::cancelled:
    case Status::unfenced:
      return own.withdrew || (own.fate == closed && &own == &to_);
    case Status::withdrawn:
    case Status::peer_closed:
      return other >= removed;
    case Status::peer_reset:
      return other != well;
    case Status::peer_dead:
      return other >= closed;
    case Status::peer_unreachable:  // a cable that stays down cannot tell that nobody listens
      return other == cut_off || other >= closed || (other == removed && them.behind_firewall);
    default:
      return false;
  }
}

std::size_t Flow::pick_recent(std::size_t count) const {
  return count - 1 - network_.below(std::min<std::size_t>(count, 4));
}

Status cancel(Node& node, Request request, bool force) {
  engine::Op* const op = engine::find_request(node.engine, request.id);
  if (op == nullptr || engine::has_completion(*op)) return Status::too_late;
  const Status status = engine::cancel(node.engine, *op, force);
  node.settle();
  return status;
}

void take_completions(Node& node) {
  for (; !node.completions.empty(); node.completions.pop_front()) {
    const Completion& completion = node.completions.front();
    const auto* const ticket = completion.operation == Operation::notification
                                   ? std::bit_cast<const Ticket*>(completion.data)
                                   : static_cast<const Ticket*>(completion.context);
    ticket->flow->on_completion(completion, ticket->number);
  }
}

}  // namespace polyrail::sim
