#include "outflow.h"

#include <algorithm>
#include <utility>

#include "ep.h"
#include "errors.h"

namespace polyrail::ucp {
namespace {

constexpr std::size_t packed_window = 4;
// One packed fragment in so many waits for its receive. With the window, that keeps a sender from
// packing the whole message into the memory of a receiver that is late.
constexpr std::size_t fragments_between_waits = 32;

}  // namespace

Outflow::Outflow(Request& request, const Described& described)
    : Flow(request), buffer_(described, Buffer::Use::pack), peer_(request.ep->peer) {
  check(buffer_);
}

void Outflow::start(Tag tag, Level level) noexcept {
  tag_ = tag;
  level_ = level;
  is_unposted_ = true;
  if (tag.tagged() && is_eager(level, buffer_.size())) count_as_eager(request_);
  attempt([this] { pump(); });
  end_if_idle();
}

void Outflow::pump() {
  if (buffer_.is_direct()) {
    while (is_unposted_) send_direct();
  } else {
    while (is_unposted_ && failure_ == UCS_OK && pieces_.size() < packed_window) {
      if (!send_in_place()) send_packed();
    }
  }
}

std::pair<Tag, SendOptions> Outflow::describe_fragment(std::size_t bytes) noexcept {
  const bool is_last = sent_ + bytes == buffer_.size();
  SendOptions options{.silent_at_once = true,
                      .more = !is_last,
                      .memory = buffer_.is_direct() ? buffer_.memory() : MemoryKind::host};
  if (fragments_ == 0) {
    options.level = level_;
    if (!is_last) {
      if (!series_) series_.emplace(buffer_.size(), !buffer_.is_direct(), ++worker_.serial);
      options.data = series_->data();
      options.has_data = true;
    }
    return {tag_, options};
  }
  options.data = sent_;
  options.has_data = true;
  if ((fragments_ + 1) % fragments_between_waits == 0) options.level = Level::matched;
  return {series_->later_tag(tag_.value()), options};
}

void Outflow::count_fragment(std::size_t bytes) noexcept {
  sent_ += bytes;
  ++fragments_;
  is_unposted_ = sent_ != buffer_.size();
}

std::pair<Tag, SendOptions> Outflow::next_fragment(std::size_t bytes) noexcept {
  const std::pair described = describe_fragment(bytes);
  count_fragment(bytes);
  return described;
}

void Outflow::send_direct() {
  const std::size_t bytes = std::min(long_fragment, buffer_.size() - sent_);
  std::vector<ConstBytes> parts = buffer_.slice<ConstBytes>(sent_, bytes);
  launch(request_.ep->message_backlog,
         [this, parts = std::move(parts), next = next_fragment(bytes)](Task* task) {
           SendOptions options = next.second;
           options.context = task;
           return worker_.endpoint.send_parts(peer_, next.first, parts, options);
         });
}

std::size_t Outflow::packing_room() const noexcept {
  return std::min(packed_fragment(buffer_.size()), buffer_.size() - sent_);
}

std::size_t Outflow::pack(std::size_t offset, Bytes into) noexcept {
  const std::size_t packed = buffer_.pack(offset, into);
  if (packed > into.size() || (packed == 0 && !into.empty())) {
    fail(complain(UCS_ERR_INVALID_PARAM, "a UCP request has failed",
                  "its datatype has packed nothing, or more than it was asked for"));
  }
  return packed;
}

// Whether a message of one fragment needs a second is known only once it has been packed.
bool Outflow::send_in_place() noexcept {
  if (buffer_.size() <= most_eager_bytes || request_.ep->message_backlog.listed()) return false;
  const std::size_t room = packing_room();
  auto [tag, options] = describe_fragment(room);
  if (options.level != Level::reusable) return false;
  options.context = this;
  const Packer pack_next = [](void* context, Bytes into) noexcept {
    Outflow& flow = *static_cast<Outflow*>(context);
    const std::size_t packed = flow.buffer_.pack(flow.sent_, into);
    if (packed == 0 || packed > into.size()) return SIZE_MAX;  // send_packed() will complain
    flow.count_fragment(packed);
    return packed;
  };
  return worker_.endpoint.inject_packed(peer_, tag, room, pack_next, options) == Status::ok;
}

void Outflow::send_packed() {
  const std::size_t room = packing_room();
  Staging staging = make_staging(room);
  const ConstBytes packed(staging.get(), pack(sent_, {staging.get(), room}));
  if (failure_ != UCS_OK) return;
  launch(
      request_.ep->message_backlog,
      [this, packed, next = next_fragment(packed.size())](Task* task) {
        SendOptions options = next.second;
        options.context = task;
        return worker_.endpoint.send(peer_, next.first, packed, options);
      },
      std::move(staging));
}

void Outflow::on_piece(Piece& piece) {
  Flow::on_piece(piece);
  pump();
}

ucs_status_t Outflow::conclude() noexcept {
  buffer_.finish();
  if (failure_ == UCS_OK) return UCS_OK;
  if (series_ && fragments_ != 0) give_up(series_->later_tag(tag_.value()));
  // The head of an active message has promised its payload, which would otherwise never match.
  if (!tag_.tagged() && tag_.value() != 0) give_up(tag_);
  return failure_;
}

void Outflow::give_up(Tag tag) noexcept {
  worker_.receives.forget([&endpoint = worker_.endpoint, peer = peer_, tag] {
    return endpoint.send(peer, tag, {}, {.data = no_more_fragments, .has_data = true});
  });
}

}  // namespace polyrail::ucp
