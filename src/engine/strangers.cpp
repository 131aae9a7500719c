#include "engine/strangers.h"

#include "engine/ending.h"

namespace polyrail::engine {

Port& attach_port(rail::Link& link) {
  try {
    link.attachment = std::make_unique<Port>();
  } catch (const std::bad_alloc&) {
    link.close();
    throw;
  }
  Port& port = port_of(link);
  port.link = &link;
  return port;
}

void admit_stranger(Engine& engine, rail::Link& link) {
  Port& port = attach_port(link);
  port.deadline = engine.now + stranger_deadline;
  engine.strangers.push(port);
  if (++engine.stranger_count > engine.options.max_strangers) {
    drop_stranger(engine, *engine.strangers.first(), "too many links await their handshake");
  }
}

void drop_stranger(Engine& engine, Port& port, std::string_view why) noexcept {
  if (port.stage == Port::Stage::closed) return;
  engine.log.write(LogLevel::debug, "dropped a connection before its handshake: {}", why);
  --engine.stranger_count;
  close_port(port);
}

void drop_silent_strangers(Engine& engine) noexcept {
  while (!engine.strangers.empty() && engine.strangers.first()->deadline <= engine.now) {
    drop_stranger(engine, *engine.strangers.first(), "it did not prove the secret in time");
  }
}

void adopt_stranger(Engine& engine, Port& port, Channel& channel) noexcept {
  leave<Owned>(port);
  --engine.stranger_count;
  port.channel = &channel;
  port.stage = Port::Stage::welcomed;
  channel.ports.push(port);
}

}  // namespace polyrail::engine
