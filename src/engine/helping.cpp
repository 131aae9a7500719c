#include "engine/helping.h"

#include "engine/asking.h"
#include "engine/guard.h"
#include "engine/serving.h"
#include "engine/stretches.h"

namespace polyrail::engine {
namespace {

void read_invitation(Job& job, const wire::Invitation& invitation, ConstBytes tail) {
  wire::Reader reader(tail);
  require(job.here.decode(reader) && job.there.decode(reader), "it sent an impossible layout");
  const std::vector<std::byte> key(reader.rest().begin(), reader.rest().end());
  try {
    job.far = std::make_shared<const memory::Shape>(key);
  } catch (const Error&) {
    require(false, "it sent a damaged key");
  }
  job.verb = invitation.reads != 0 ? wire::Verb::read : wire::Verb::write;
  job.piece_bytes = invitation.piece_bytes;
  require(job.here.bytes == job.there.bytes && job.piece_bytes != 0 &&
              job.piece_bytes < job.here.bytes &&
              memory::place(job.there, job.far->parts, job.far->order),
          "it sent an impossible invitation");
  job.pieces = count_pieces(job);
}

}  // namespace

void on_invitation(Engine& engine, Channel& channel, const wire::Invitation& invitation,
                   ConstBytes tail) {
  OneSided& state = channel.one_sided;
  rail::DirectPath* const path = channel.primary != nullptr ? channel.primary->direct() : nullptr;
  if (path == nullptr || engine.unattended || state.helping_weight > wire::max_open_weight) return;
  auto job = std::make_unique<Job>();
  job->region = find_region(engine, channel, invitation.region).region;
  if (!job->region || job->region->placement) return;  // the CPU cannot touch GPU memory
  read_invitation(*job, invitation, tail);
  if (job->region->shape.judge(job->verb, job->here) != Status::ok) return;
  job->space = job->region->shape.parts;
  job->hand = path->lend_hand(invitation.ticket, job->pieces, job->far->key.places);
  if (!job->hand) return;
  job->weight = sizeof(Job) + sizeof(Op) + tail.size() + job->here.placing_bytes() +
                job->there.placing_bytes();
  engine.stretches.resize(rail::max_stretches);
  Op& op = engine.ops.acquire();
  op.state = State::helping;
  op.channel = &channel;
  state.helping_weight += job->weight;
  state.helping.push(op);
  op.take_job(std::move(job));
  engine.copying.push(op.need_transfer());
}

// The service thread does not help: it would take the core from an application that is computing,
// and keep the initiator waiting whenever it lost the core in the middle of a piece.
rail::Step help_further(Engine& engine, Op& op) noexcept {
  Job& job = *op.job;
  bool copied = false;
  if (memory::Lease lease; !engine.unattended && lease.take(*job.region) && job.hand->claim()) {
    const auto direction =
        job.verb == wire::Verb::read ? rail::Direction::out : rail::Direction::in;
    copied = copy_piece(engine, job, job.pieces - ++job.pieces_done, [&](auto stretches) {
      return job.hand->copy({direction, warmth_of(job.here.bytes)}, stretches);
    });
    job.hand->finish(copied);
  }
  // Of two halves, each core keeps to its own, which it has in its cache if the buffers are reused.
  if (!copied || job.pieces == 2) end_helping(engine, op);
  return copied ? rail::Step::copied : rail::Step::withdrawn;
}

void end_helping(Engine& engine, Op& op) noexcept {
  leave<Owned>(op);
  op.channel->one_sided.helping_weight -= op.job->weight;
  engine.ops.release(op);
}

}  // namespace polyrail::engine
