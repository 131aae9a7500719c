#include "engine/reaching.h"

#include "engine/asking.h"
#include "engine/completions.h"
#include "engine/importing.h"
#include "engine/job_ending.h"
#include "engine/long_frames.h"
#include "engine/notes.h"
#include "engine/routing.h"
#include "engine/stretches.h"

namespace polyrail::engine {
namespace {

using rail::Touch;

// Large enough to hide a system call, small enough that neither side waits long for the other.
constexpr std::uint64_t usual_piece = std::uint64_t{512} << 10U;
// A target that has let so many invitations pass is asleep or busy, and each one wakes its service
// thread for nothing. It then gets only one in so many bytes.
constexpr unsigned most_unhelped = 8;
constexpr std::uint64_t bytes_between_invitations = std::uint64_t{32} << 20U;

rail::Direction direction_of(wire::Verb verb) noexcept {
  return verb == wire::Verb::write ? rail::Direction::out : rail::Direction::in;
}

Status status_of(Touch failure) noexcept {
  return failure == Touch::stale ? Status::revoked : Status::peer_closed;
}

void cut_into_pieces(Job& job) noexcept {
  const std::uint64_t bytes = job.here.bytes;
  const std::uint64_t half = bytes < smallest_shared ? bytes + 1 : round_up((bytes + 1) / 2, 4096);
  job.piece_bytes = std::max(std::min(half, usual_piece), (bytes / rail::Lead::most_pieces) + 1);
  job.pieces = count_pieces(job);
}

// With nobody to wait for us, a piece only has to leave messages their turn.
void cut_for_one(Job& job) noexcept {
  job.piece_bytes = 2 * usual_piece;
  job.pieces = count_pieces(job);
}

// Where buffers are reused, the second half is in the helper's cache, and taking it would slow both
// sides for several transfers. So a helper that lags a little is left to catch up.
bool leaves_half_to_helper(const Engine& engine, const Op& op) noexcept {
  const Job& job = *op.job;
  if (job.pieces != 2 || job.pieces_done != 1 || op.channel->one_sided.unhelped != 0) return false;
  const Transfer* later = op.transfer.get();
  for (int lag = 0; lag < 16 && (later = engine.copying.next(*later)) != nullptr; ++lag) {
    if (later->op->state == State::reaching && later->op->job->pieces_done == 0) return true;
  }
  return false;
}

bool is_time_to_invite(OneSided& state, std::uint64_t bytes) noexcept {
  state.uninvited_bytes += bytes;
  if (state.unhelped >= most_unhelped && state.uninvited_bytes < bytes_between_invitations) {
    return false;
  }
  state.uninvited_bytes = 0;
  return true;
}

// A helper that needs longer for one piece than we do for all of them would only hold us up.
bool is_worth_help(const Job& job, const rail::Terms& terms) noexcept {
  const double helper = terms.reach.cost.of(job.piece_bytes, (job.here.runs / job.pieces) + 1);
  const double alone = job.window->reach().cost.of(job.there.bytes, job.there.runs);
  return terms.reach.method != rail::Method::none &&
         terms.registration.of(job.buffer.length) + helper < 0.75 * alone;
}

// The path has judged only the first byte of a batch's span, and any later piece may be managed
// memory. As there, a source is asked about only once such memory is known to exist.
bool has_managed_piece(const Engine& engine, const Job& job) noexcept {
  if (job.verb == wire::Verb::write && !engine.regions.has_met_managed()) return false;
  return std::ranges::any_of(job.here.extents, [&](const memory::Layout::Extent& piece) {
    return engine.regions.migrates({memory::pointer_to(piece.start), 1});
  });
}

// A key to this side's memory, or nothing if the target is not to help.
std::vector<std::byte> lend_memory(const Engine& engine, rail::DirectPath& path, Op& op) {
  const Job& job = *op.job;
  if (job.region && job.region->shape.key.migrates) return {};
  const memory::Part& first = job.space.front();
  const ConstBytes buffer(memory::pointer_to(first.address), first.length);
  const Access access = job.verb == wire::Verb::write ? Access::read : Access::write;
  rail::Terms terms = path.terms(buffer, access);
  if (job.region) terms.registration = {};
  if (!is_worth_help(job, terms)) return {};
  if (job.region) return path.key_for(*job.region);
  // Between the pieces of a batch there may be anything, or nothing.
  if (job.here.extents.size() > 1 &&
      (terms.reach.method == rail::Method::knem || has_managed_piece(engine, job))) {
    return {};
  }
  op.transfer->loan = path.lend(buffer, access, terms.reach.method);
  return wire::encode_key(
      {.by_address = first.start != 0,
       .places = {
           {.address = first.address, .length = first.length, .rails = {op.transfer->loan.key}}}});
}

void invite(Engine& engine, Channel& channel, Op& op) {
  Job& job = *op.job;
  rail::DirectPath& path = *channel.primary->direct();
  if (channel.control_bytes > wire::max_open_weight / 4 || channel.control.size() > 64 ||
      !is_time_to_invite(channel.one_sided, job.here.bytes)) {
    return;
  }
  const std::vector<std::byte> key = lend_memory(engine, path, op);
  if (!key.empty()) job.lead = path.lead(job.pieces);
  if (!job.lead) return;
  const wire::Invitation invitation{
      .region = {.id = job.far->key.id, .generation = job.far->key.generation},
      .ticket = job.lead->ticket(),
      .piece_bytes = job.piece_bytes,
      .reads = job.verb == wire::Verb::read ? 1U : 0U};
  post_frame(engine, channel, invitation,
             job.there.encoded_bytes() + job.here.encoded_bytes() + key.size(),
             [&](std::byte* to) { std::ranges::copy(key, job.here.encode(job.there.encode(to))); });
}

// Books its bytes, and sends its notification.
void announce_reached(Engine& engine, Channel& channel, const wire::RegionKey& key, wire::Verb verb,
                      std::uint64_t bytes, std::optional<std::uint64_t> note) {
  if (verb != wire::Verb::atomic) {
    (verb == wire::Verb::write ? count_sent : count_received)(channel, bytes);
    channel.traffic->direct += bytes;
  }
  if (!note) return;
  post_frame(engine, channel,
             wire::Note{.value = *note, .follows_transfer = 1, .region = key.id, .bytes = bytes});
}

void end_reached(Engine& engine, Op& op) {
  Channel& channel = *op.channel;
  Job& job = *op.job;
  if (const Touch touch = job.far->key.counted ? job.window->count(job.verb) : Touch::done;
      touch != Touch::done) {
    return end_job(engine, op, status_of(touch));
  }
  if (job.lead) {
    unsigned& unhelped = channel.one_sided.unhelped;
    unhelped = job.pieces_done < job.pieces ? 0 : std::min(unhelped + 1, most_unhelped);
  }
  announce_reached(engine, channel, job.far->key, job.verb, job.there.bytes, job.note);
  job.holds_note = false;
  end_job(engine, op, Status::ok);
}

void end_touched(Engine& engine, Op& op, Touch touch) {
  if (touch == Touch::done) return end_reached(engine, op);
  if (touch == Touch::stale) return abort_job(engine, op, Status::revoked);
  // The target's engine can still do it. If the link is shut, its end will say why instead.
  Job& job = *op.job;
  if (job.lead) job.lead->halt();
  job.refused = true;
  engine.copying.include(op.need_transfer());
  if (touch == Touch::shut) return;
  close_window(*job.import);
  if (!fall_back(engine, *op.channel, "one-sided transfers"))
    abort_job(engine, op, Status::slow_path);
}

Touch apply_through_window(Job& job) noexcept {
  const ConstBytes inputs(job.operands);
  memory::Operands operands{
      .given = inputs.data(),
      .expected = inputs.last(inputs.size() / 2).data(),
      .previous = job.space.empty() ? nullptr : memory::pointer_to(job.buffer.address)};
  memory::Walk there(job.there, job.far->parts, 0);
  for (std::uint64_t left = job.there.bytes; left != 0;) {
    const memory::Walk::Run run = there.peek(left);
    const Touch touch = job.window->apply(
        job.arithmetic, {.remote = run.address, .length = run.length, .place = run.part}, operands);
    if (touch != Touch::done) return touch;
    there.pass(run.length);
    left -= run.length;
  }
  return Touch::done;
}

Touch copy_next_piece(Engine& engine, Job& job) noexcept {
  Touch touch = Touch::done;
  copy_piece(engine, job, job.pieces_done++, [&](std::span<const rail::Stretch> stretches) {
    return (touch = job.window->copy({direction_of(job.verb), warmth_of(job.here.bytes)},
                                     stretches)) == Touch::done;
  });
  return touch;
}

rail::Step ask_instead(Engine& engine, Op& op) {
  Job& job = *op.job;
  if ((job.lead && !job.lead->quiet()) || !may_ask(*op.channel, job)) return rail::Step::waiting;
  leave<Working>(*op.transfer);
  op.state = State::asked;
  // Some of it is in this region already, so it must not go on in another with the same id.
  job.generation = job.far->key.generation;
  ask(engine, *op.channel, op);
  return rail::Step::refused;
}

}  // namespace

void begin_reaching(Engine& engine, Channel& channel, Op& op) {
  Job& job = *op.job;
  job.window = job.import->window;
  job.far = job.import->shape;
  if (job.verb == wire::Verb::atomic) {
    // Half of it may have been applied, so it cannot be asked for again.
    const Touch touch = apply_through_window(job);
    if (touch != Touch::done) return end_job(engine, op, status_of(touch));
    count_sent(channel, job.operands.size());
    count_received(channel, job.here.bytes);
    channel.traffic->direct += job.operands.size() + job.here.bytes;
    return end_reached(engine, op);
  }
  if (job.here.bytes == 0) return end_reached(engine, op);
  engine.stretches.resize(rail::max_stretches);
  cut_into_pieces(job);
  if (job.pieces == 1) return end_touched(engine, op, copy_next_piece(engine, job));
  engine.copying.push(op.need_transfer());
  // Long lists take a while to send, and posting has to be quick. A pass follows soon.
  job.invites_later = job.here.encoded_bytes() + job.there.encoded_bytes() > longest_body(channel);
  if (!job.invites_later) invite(engine, channel, op);
}

rail::Step reach_further(Engine& engine, Op& op) {
  Job& job = *op.job;
  if (job.refused) return ask_instead(engine, op);
  if (std::exchange(job.invites_later, false)) invite(engine, *op.channel, op);
  if (!job.lead && job.pieces_done == 0) cut_for_one(job);
  const bool claimed = !job.lead || (!leaves_half_to_helper(engine, op) && job.lead->claim());
  const Touch touch = claimed ? copy_next_piece(engine, job) : Touch::done;
  if (touch != Touch::done || job.pieces_done == job.pieces || (job.lead && job.lead->whole())) {
    end_touched(engine, op, touch);
    return rail::Step::finished;
  }
  return claimed ? rail::Step::copied : rail::Step::waiting;
}

std::optional<Request> reach_at_once(Engine& engine, Remote remote, wire::Verb verb, Bytes local,
                                     std::uint64_t at, const TransferOptions& options) noexcept {
  const std::shared_ptr<Import>* const found = engine.imports.find(remote);
  if (found == nullptr || local.size() - 1 >= smallest_shared - 1) return std::nullopt;
  const Import& import = **found;
  Channel* const channel = engine.peers.find_channel(import.peer);
  if (!import.window || channel == nullptr || !engine.ops.has_spare()) return std::nullopt;
  const OneSided& state = channel->one_sided;
  const memory::Shape& shape = *import.shape;
  const memory::Part* const part = memory::find_part(shape.parts, at);
  if (import.window->reach().method != rail::Method::mapped || shape.key.counted ||
      !state.pending.empty() || (options.fence && (options.notify || !state.underway.empty())) ||
      (options.notify && !has_room_for_note(*channel)) ||
      !memory::allows(shape.key.access, memory::right_for(verb)) || part == nullptr ||
      !part->holds(at + local.size() - 1)) {
    return std::nullopt;
  }
  const rail::Stretch stretch{.local = local.data(),
                              .remote = part->address + (at - part->start),
                              .length = local.size(),
                              .place = static_cast<std::size_t>(part - shape.parts.data())};
  if (import.window->copy({direction_of(verb)}, {&stretch, 1}) != Touch::done) return std::nullopt;

  Op& op = engine.ops.acquire_spare();
  describe_job(op, import.peer, operation_of(verb), local.size(), options);
  const Request request{.id = op.id(), .status = Status::ok};
  Status status = Status::ok;
  ++channel->one_sided.tally.succeeded[static_cast<std::size_t>(verb)];
  channel->one_sided.notes_out += options.notify ? 1 : 0;
  attempt(
      [&] { announce_reached(engine, *channel, shape.key, verb, local.size(), options.notify); },
      [&](Status failure, const char* why) {
        end_channel(engine, *channel, status = failure, why);
      });
  complete(engine, op, status);
  count_end(options.counter, status);
  return request;
}

}  // namespace polyrail::engine
