#include "inflow.h"

#include <algorithm>
#include <utility>

#include "errors.h"
#include "worker.h"

namespace polyrail::ucp {
namespace {

constexpr std::size_t packed_receives = 8;
// A shorter fragment is quicker to copy than to offer.
constexpr std::size_t least_unpacked_in_place = 2048;

}  // namespace

Inflow::Inflow(Request& request, const Described& described)
    : Flow(request), buffer_(described, Buffer::Use::unpack) {
  request.info.length = 0;
  check(buffer_);
}

// MPICH 5 hangs if the callback of a receive from any source runs within the call.
void Inflow::start(const Source& source) noexcept {
  attempt([&] { receive(source, 0, std::min(buffer_.size(), long_fragment)); });
  if (pieces_.empty()) look_again();
}

void Inflow::resume(const Completion& first) noexcept {
  take(first, nullptr);
  attempt([this] { ask_for_more(); });
  end_if_idle();
}

Task* Inflow::matching_task() noexcept {
  return is_matched_ || pieces_.empty() ? nullptr : &pieces_.front();
}

void Inflow::receive(const Source& source, std::size_t offset, std::size_t room) {
  if (!buffer_.is_direct()) return receive_packed(source, room);
  launch(worker_.receives,
         [&endpoint = worker_.endpoint, source, parts = buffer_.slice<Bytes>(offset, room),
          memory = buffer_.memory()](Task* task) {
           const ReceiveOptions options{.context = task, .ignore = source.ignore, .memory = memory};
           return source.claim != Claim::none
                      ? endpoint.receive_parts(source.claim, parts, options)
                      : endpoint.receive_parts(source.peer, source.tag, parts, options);
         });
}

void Inflow::receive_packed(const Source& source, std::size_t room) {
  Staging staging = make_staging(room);
  const Bytes buffer(staging.get(), room);
  const Unpacker unpacker = room >= least_unpacked_in_place ? unpack_in_place : nullptr;
  launch(
      worker_.receives,
      [&endpoint = worker_.endpoint, source, buffer, unpacker](Task* task) {
        const ReceiveOptions options{
            .context = task, .ignore = source.ignore, .memory = MemoryKind::host};
        return source.claim != Claim::none
                   ? endpoint.receive(source.claim, buffer, options)
                   : endpoint.receive_packed(source.peer, source.tag, buffer, unpacker, options);
      },
      std::move(staging));
}  // NOLINT(*.NewDeleteLeaks): the piece owns the staging

// A fragment that comes before its turn has to be staged.
bool Inflow::unpack_in_place(const Completion& fragment, ConstBytes payload) noexcept {
  auto& flow =
      static_cast<Inflow&>(static_cast<Piece*>(static_cast<Task*>(fragment.context))->flow);
  if (flow.failure_ != UCS_OK || (flow.is_matched_ && fragment.data != flow.unpacked_bytes_))
    return false;
  flow.unpack(payload, fragment.message_bytes);
  return true;
}

void Inflow::unpack(ConstBytes payload, std::size_t fragment_bytes) noexcept {
  const std::size_t offset = std::exchange(unpacked_bytes_, unpacked_bytes_ + fragment_bytes);
  if (unpacked_ != UCS_OK || offset >= buffer_.size()) return;
  unpacked_ =
      buffer_.unpack(offset, payload.first(std::min(payload.size(), buffer_.size() - offset)));
}

// Receives may end in any order, but a datatype is unpacked from its start to its end.
void Inflow::on_piece(Piece& /*piece*/) {
  while (failure_ == UCS_OK && !pieces_.empty() && pieces_.front().ended) {
    std::list<Piece> first;
    first.splice(first.end(), pieces_, pieces_.begin());
    take(first.front().result, first.front().staging.get());
  }
  if (failure_ == UCS_OK) ask_for_more();
}

void Inflow::take(const Completion& fragment, const std::byte* staged) noexcept {
  if (!std::exchange(is_matched_, true) && fragment.data != no_more_fragments) {
    sender_ = fragment.peer;
    if (fragment.has_data) series_.emplace(fragment.data);
    request_.info.sender_tag = fragment.tag;
    request_.info.length = series_ ? series_->bytes() : fragment.message_bytes;
  } else if (fragment.data != arrived_) {
    return fail(complain(UCS_ERR_CONNECTION_RESET, "a UCP request has failed",
                         "the sender gave up in the middle of the message"));
  }
  if (staged != nullptr && fragment.buffer != nullptr)
    unpack({staged, fragment.bytes}, fragment.message_bytes);
  arrived_ += fragment.message_bytes;
}

// It asks only for fragments that are sure to come. Where a packed one belongs is known only once
// those before it are in.
void Inflow::ask_for_more() {
  if (!series_) return;
  const std::size_t depth = buffer_.is_direct() ? (series_->is_packed() ? 1 : SIZE_MAX)
                                                : (series_->is_packed() ? packed_receives : 1);
  const std::size_t most = series_->fragment_bytes();
  const Source source{.peer = sender_, .tag = series_->later_tag(request_.info.sender_tag)};
  while (pieces_.size() < depth && arrived_ + pieces_.size() * most < series_->bytes()) {
    receive(source, arrived_ + pieces_.size() * most,
            arrived_ < buffer_.size() ? std::min(most, buffer_.size() - arrived_) : 0);
  }
}

ucs_status_t Inflow::conclude() noexcept {
  buffer_.finish();
  if (failure_ != UCS_OK) return failure_;
  return request_.info.length > buffer_.size() ? UCS_ERR_MESSAGE_TRUNCATED : unpacked_;
}

}  // namespace polyrail::ucp
