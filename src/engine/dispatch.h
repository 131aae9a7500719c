// Takes what the rails deliver, and hands each frame to the layer whose job it is.
#pragma once

#include "engine/core/engine.h"
#include "rail/polling.h"

namespace polyrail::engine {

class Dispatch final : public rail::Sink {
 public:
  explicit Dispatch(Engine& engine) noexcept : engine_(engine) {}

  void on_opened(rail::Link& link) override;
  bool on_frame(rail::Link& link, ConstBytes frame) override;
  void on_chunk(rail::Link& link, rail::Landing& landing) override;
  void before_landing(rail::Link& link) override;
  void on_landed(rail::Link& link, const rail::Landing& landing) override;
  void on_fault(rail::Link& link, std::uint64_t owner) override;
  void on_changed(rail::Link& link) override;
  void on_lost(rail::Link& link, rail::Loss loss, std::string_view why) override;

  // Takes the body of an eager frame, which a ring carries with no header, as on_frame() would.
  bool on_message(rail::Link& link, std::uint8_t flags, ConstBytes body);

 private:
  Engine& engine_;
};

// rail::read_ring() for this sink, compiled where its handler for messages can be inlined.
void read_ring(Engine& engine, rail::Rings& rings, std::uint64_t word) noexcept;

}  // namespace polyrail::engine
