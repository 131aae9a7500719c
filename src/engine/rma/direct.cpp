#include "engine/rma/direct.h"

#include "engine/bulk/copying.h"
#include "engine/bulk/select.h"
#include "engine/core/completions.h"
#include "engine/rma/completion.h"
#include "engine/rma/imports.h"
#include "engine/rma/notifications.h"
#include "engine/rma/request.h"
#include "engine/rma/stretches.h"
#include "engine/stream/control.h"

namespace polyrail::engine {
namespace {

using rail::CopyResult;

// Large enough to hide a system call, small enough that neither side waits long for the other.
constexpr std::uint64_t usual_piece = std::uint64_t{512} << 10U;
// A target that has let so many invitations pass is asleep or busy, and each one wakes its service
// thread for nothing. It then gets only one in so many bytes.
constexpr unsigned most_unhelped = 8;
constexpr std::uint64_t bytes_between_invitations = std::uint64_t{32} << 20U;

rail::Direction direction_of(wire::Verb verb) noexcept {
  return verb == wire::Verb::write ? rail::Direction::out : rail::Direction::in;
}

Status status_of(CopyResult failure) noexcept {
  return failure == CopyResult::stale ? Status::revoked : Status::peer_closed;
}

void cut_into_pieces(RmaOp& rma) noexcept {
  const std::uint64_t bytes = rma.here.bytes;
  const std::uint64_t half = bytes < smallest_shared ? bytes + 1 : round_up((bytes + 1) / 2, 4096);
  rma.piece_bytes =
      std::max(std::min(half, usual_piece), (bytes / rail::CopyOwner::most_pieces) + 1);
  rma.pieces = count_pieces(rma);
}

// With nobody to wait for us, a piece only has to leave messages their turn.
void cut_for_one(RmaOp& rma) noexcept {
  rma.piece_bytes = 2 * usual_piece;
  rma.pieces = count_pieces(rma);
}

// Where buffers are reused, the second half is in the helper's cache, and taking it would slow both
// sides for several transfers. So a helper that lags a little is left to catch up.
bool leaves_half_to_helper(const Engine& engine, const Op& op) noexcept {
  const RmaOp& rma = *op.rma;
  if (rma.pieces != 2 || rma.pieces_done != 1 || op.channel->rma.unhelped != 0) return false;
  const Transfer* later = op.transfer.get();
  for (int lag = 0; lag < 16 && (later = engine.bulk.copying.next(*later)) != nullptr; ++lag) {
    if (later->op->state == State::direct && later->op->rma->pieces_done == 0) return true;
  }
  return false;
}

bool is_time_to_invite(RmaChannel& state, std::uint64_t bytes) noexcept {
  state.uninvited_bytes += bytes;
  if (state.unhelped >= most_unhelped && state.uninvited_bytes < bytes_between_invitations) {
    return false;
  }
  state.uninvited_bytes = 0;
  return true;
}

// A helper that needs longer for one piece than we do for all of them would only hold us up.
bool is_worth_help(const RmaOp& rma, const rail::Terms& terms) noexcept {
  const double helper = terms.reach.cost.of(rma.piece_bytes, (rma.here.runs / rma.pieces) + 1);
  const double alone = rma.window->reach().cost.of(rma.there.bytes, rma.there.runs);
  return terms.reach.method != rail::Method::none &&
         terms.registration.of(rma.buffer.length) + helper < 0.75 * alone;
}

// The path has judged only the first byte of a batch's span, and any later piece may be managed
// memory. As there, a source is asked about only once such memory is known to exist.
bool has_managed_piece(const Engine& engine, const RmaOp& rma) noexcept {
  if (rma.verb == wire::Verb::write && !engine.regions.has_met_managed()) return false;
  return std::ranges::any_of(rma.here.extents, [&](const memory::Layout::Extent& piece) {
    return engine.regions.migrates({memory::pointer_to(piece.start), 1});
  });
}

// A key to this side's memory, or nothing if the target is not to help.
std::vector<std::byte> lend_memory(const Engine& engine, rail::DirectPath& path, Op& op) {
  const RmaOp& rma = *op.rma;
  if (rma.region && rma.region->descriptor.key.migrates) return {};
  const memory::Part& first = rma.space.front();
  const ConstBytes buffer(memory::pointer_to(first.address), first.length);
  const Access access = rma.verb == wire::Verb::write ? Access::read : Access::write;
  rail::Terms terms = path.terms(buffer, access);
  if (rma.region) terms.registration = {};
  if (!is_worth_help(rma, terms)) return {};
  if (rma.region) return path.key_for(*rma.region);
  // Between the pieces of a batch there may be anything, or nothing.
  if (rma.here.extents.size() > 1 &&
      (terms.reach.method == rail::Method::knem || has_managed_piece(engine, rma))) {
    return {};
  }
  op.transfer->loan = path.lend(buffer, access, terms.reach.method);
  return wire::encode_key(
      {.by_address = first.start != 0,
       .places = {
           {.address = first.address, .length = first.length, .rails = {op.transfer->loan.key}}}});
}

void invite(Engine& engine, Channel& channel, Op& op) {
  RmaOp& rma = *op.rma;
  rail::DirectPath& path = *channel.stream.primary->direct;
  if (channel.stream.control_bytes > wire::max_open_weight / 4 ||
      channel.stream.control.size() > 64 || !is_time_to_invite(channel.rma, rma.here.bytes)) {
    return;
  }
  const std::vector<std::byte> key = lend_memory(engine, path, op);
  if (!key.empty()) rma.copy_owner = path.own_copy(rma.pieces);
  if (!rma.copy_owner) return;
  const wire::Invitation invitation{
      .region = {.id = rma.far->key.id, .generation = rma.far->key.generation},
      .ticket = rma.copy_owner->ticket(),
      .piece_bytes = rma.piece_bytes,
      .reads = rma.verb == wire::Verb::read ? 1U : 0U};
  post_frame(engine, channel, invitation,
             rma.there.encoded_bytes() + rma.here.encoded_bytes() + key.size(),
             [&](std::byte* to) { std::ranges::copy(key, rma.here.encode(rma.there.encode(to))); });
}

// Books its bytes, and sends its notification.
void announce_direct(Engine& engine, Channel& channel, const wire::RegionKey& key, wire::Verb verb,
                     std::uint64_t bytes, std::optional<std::uint64_t> notification) {
  if (verb != wire::Verb::atomic) {
    (verb == wire::Verb::write ? count_sent : count_received)(channel, bytes);
    channel.stream.traffic->direct += bytes;
  }
  if (!notification) return;
  post_frame(engine, channel,
             wire::Notification{
                 .value = *notification, .follows_transfer = 1, .region = key.id, .bytes = bytes});
}

void end_direct(Engine& engine, Op& op) {
  Channel& channel = *op.channel;
  RmaOp& rma = *op.rma;
  if (const CopyResult copy_result =
          rma.far->key.counted ? rma.window->count(rma.verb) : CopyResult::done;
      copy_result != CopyResult::done) {
    return end_rma(engine, op, status_of(copy_result));
  }
  if (rma.copy_owner) {
    unsigned& unhelped = channel.rma.unhelped;
    unhelped = rma.pieces_done < rma.pieces ? 0 : std::min(unhelped + 1, most_unhelped);
  }
  announce_direct(engine, channel, rma.far->key, rma.verb, rma.there.bytes, rma.notification);
  rma.holds_notification = false;
  end_rma(engine, op, Status::ok);
}

void end_touched(Engine& engine, Op& op, CopyResult copy_result) {
  if (copy_result == CopyResult::done) return end_direct(engine, op);
  if (copy_result == CopyResult::stale) return abort_rma(engine, op, Status::revoked);
  // The target's engine can still do it. If the link is shut, its end will say why instead.
  RmaOp& rma = *op.rma;
  if (rma.copy_owner) rma.copy_owner->halt();
  rma.refused = true;
  start_copying(engine, op.need_transfer());
  if (copy_result == CopyResult::shut) return;
  close_window(*rma.import);
  if (!fall_back(engine, *op.channel, "one-sided transfers"))
    abort_rma(engine, op, Status::slow_path);
}

CopyResult apply_through_window(RmaOp& rma) noexcept {
  const ConstBytes inputs(rma.operands);
  memory::Operands operands{
      .given = inputs.data(),
      .expected = inputs.last(inputs.size() / 2).data(),
      .previous = rma.space.empty() ? nullptr : memory::pointer_to(rma.buffer.address)};
  memory::Walk there(rma.there, rma.far->parts, 0);
  for (std::uint64_t left = rma.there.bytes; left != 0;) {
    const memory::Walk::Run run = there.peek(left);
    const CopyResult copy_result = rma.window->apply(
        rma.arithmetic, {.remote = run.address, .length = run.length, .place = run.part}, operands);
    if (copy_result != CopyResult::done) return copy_result;
    there.pass(run.length);
    left -= run.length;
  }
  return CopyResult::done;
}

CopyResult copy_next_piece(Engine& engine, RmaOp& rma) noexcept {
  CopyResult copy_result = CopyResult::done;
  copy_piece(engine, rma, rma.pieces_done++, [&](std::span<const rail::Stretch> stretches) {
    return (copy_result = rma.window->copy({direction_of(rma.verb), cache_hint_of(rma.here.bytes)},
                                           stretches)) == CopyResult::done;
  });
  return copy_result;
}

rail::Step request_instead(Engine& engine, Op& op) {
  RmaOp& rma = *op.rma;
  if ((rma.copy_owner && !rma.copy_owner->quiet()) || !may_request(*op.channel, rma))
    return rail::Step::waiting;
  leave<Working>(*op.transfer);
  op.state = State::requested;
  // Some of it is in this region already, so it must not go on in another with the same id.
  rma.generation = rma.far->key.generation;
  ask(engine, *op.channel, op);
  return rail::Step::refused;
}

}  // namespace

void begin_direct(Engine& engine, Channel& channel, Op& op) {
  RmaOp& rma = *op.rma;
  rma.window = rma.import->window;
  rma.far = rma.import->descriptor;
  if (rma.verb == wire::Verb::atomic) {
    // Half of it may have been applied, so it cannot be asked for again.
    const CopyResult copy_result = apply_through_window(rma);
    if (copy_result != CopyResult::done) return end_rma(engine, op, status_of(copy_result));
    count_sent(channel, rma.operands.size());
    count_received(channel, rma.here.bytes);
    channel.stream.traffic->direct += rma.operands.size() + rma.here.bytes;
    return end_direct(engine, op);
  }
  if (rma.here.bytes == 0) return end_direct(engine, op);
  engine.rma.stretches.resize(rail::max_stretches);
  cut_into_pieces(rma);
  if (rma.pieces == 1) return end_touched(engine, op, copy_next_piece(engine, rma));
  start_copying(engine, op.need_transfer());
  // Long lists take a while to send, and posting has to be quick. A pass follows soon.
  rma.invites_later = rma.here.encoded_bytes() + rma.there.encoded_bytes() > longest_body(channel);
  if (!rma.invites_later) invite(engine, channel, op);
}

rail::Step reach_further(Engine& engine, Op& op) {
  RmaOp& rma = *op.rma;
  if (rma.refused) return request_instead(engine, op);
  if (std::exchange(rma.invites_later, false)) invite(engine, *op.channel, op);
  if (!rma.copy_owner && rma.pieces_done == 0) cut_for_one(rma);
  const bool claimed =
      !rma.copy_owner || (!leaves_half_to_helper(engine, op) && rma.copy_owner->claim());
  const CopyResult copy_result = claimed ? copy_next_piece(engine, rma) : CopyResult::done;
  if (copy_result != CopyResult::done || rma.pieces_done == rma.pieces ||
      (rma.copy_owner && rma.copy_owner->whole())) {
    end_touched(engine, op, copy_result);
    return rail::Step::finished;
  }
  return claimed ? rail::Step::copied : rail::Step::waiting;
}

std::optional<Request> reach_at_once(Engine& engine, Remote remote, wire::Verb verb, Bytes local,
                                     std::uint64_t at, const TransferOptions& options) noexcept {
  const std::shared_ptr<Import>* const found = engine.rma.imports.find(remote);
  if (found == nullptr || local.size() - 1 >= smallest_shared - 1) return std::nullopt;
  const Import& import = **found;
  Channel* const channel = engine.peers.find_channel(import.peer);
  if (!import.window || channel == nullptr || !engine.ops.has_spare()) return std::nullopt;
  const RmaChannel& state = channel->rma;
  const memory::RegionDescriptor& descriptor = *import.descriptor;
  const memory::Part* const part = memory::find_part(descriptor.parts, at);
  if (import.window->reach().method != rail::Method::mapped || descriptor.key.counted ||
      !state.pending.empty() || (options.fence && (options.notify || !state.underway.empty())) ||
      (options.notify && !has_room_for_notification(*channel)) ||
      !memory::allows(descriptor.key.access, memory::right_for(verb)) || part == nullptr ||
      !part->holds(at + local.size() - 1)) {
    return std::nullopt;
  }
  const rail::Stretch stretch{.local = local.data(),
                              .remote = part->address + (at - part->start),
                              .length = local.size(),
                              .place = static_cast<std::size_t>(part - descriptor.parts.data())};
  if (import.window->copy({direction_of(verb)}, {&stretch, 1}) != CopyResult::done)
    return std::nullopt;

  Op& op = engine.ops.acquire_spare();
  describe_rma(op, import.peer, operation_of(verb), local.size(), options);
  const Request request{.id = op.id(), .status = Status::ok};
  Status status = Status::ok;
  ++channel->rma.tally.succeeded[static_cast<std::size_t>(verb)];
  channel->rma.notifications_out += options.notify ? 1 : 0;
  attempt(
      [&] {
        announce_direct(engine, *channel, descriptor.key, verb, local.size(), options.notify);
      },
      [&](Status failure, const char* why) {
        end_channel(engine, *channel, status = failure, why);
      });
  complete(engine, op, status);
  count_end(options.counter, status);
  return request;
}

}  // namespace polyrail::engine
