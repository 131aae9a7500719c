#include "rail/tcp/pairing.h"

#include <algorithm>
#include <map>

#include "os/interfaces.h"

namespace polyrail::rail::tcp {
namespace {

// One host's addresses, and how many pairs each of its interfaces is in.
class Ends {
 public:
  // An address that both hosts have would lead back to ourselves.
  Ends(std::span<const wire::Ip> ips, std::span<const wire::Ip> others) : ips_(ips) {
    for (std::size_t place = 0; place < ips.size(); ++place) {
      const auto same = [&](const wire::Ip& other) { return os::same_ip(other, ips[place]); };
      if (std::ranges::none_of(others, same)) usable.push_back(place);
    }
  }

  [[nodiscard]] std::size_t interface(std::size_t place) const {
    return ips_[place].interface != 0 ? ips_[place].interface : 256 + place;
  }
  std::size_t& load(std::size_t place) { return loads_[interface(place)]; }

  // One address for each interface that has any there.
  [[nodiscard]] std::vector<std::size_t> on_subnet(const wire::Ip& subnet) const {
    std::vector<std::size_t> found;
    for (const std::size_t place : usable) {
      const auto same = [&](std::size_t other) { return interface(other) == interface(place); };
      if (os::in_subnet(ips_[place], subnet) && std::ranges::none_of(found, same)) {
        found.push_back(place);
      }
    }
    return found;
  }

  void drop_paired() {
    std::erase_if(usable, [&](std::size_t place) { return load(place) != 0; });
  }

  std::vector<std::size_t> usable;

 private:
  std::span<const wire::Ip> ips_;
  std::map<std::size_t, std::size_t> loads_;
};

struct Pairing {
  Ends ours;
  Ends theirs;
  std::vector<Pair> pairs{};

  // A second address of two interfaces that are both in use adds nothing.
  void add(Pair pair) {
    if (pairs.size() == max_pairs || (ours.load(pair.ours) != 0 && theirs.load(pair.theirs) != 0)) {
      return;
    }
    ++ours.load(pair.ours);
    ++theirs.load(pair.theirs);
    pairs.push_back(pair);
  }

  void add_subnet(const wire::Ip& subnet) {
    const std::vector<std::size_t> near = ours.on_subnet(subnet);
    const std::vector<std::size_t> far = theirs.on_subnet(subnet);
    if (near.empty() || far.empty()) return;
    for (std::size_t i = 0; i < std::max(near.size(), far.size()); ++i) {
      add({.ours = near[i % near.size()], .theirs = far[i % far.size()]});
    }
  }

  // First those of which neither is in use, then one that is, and so on.
  void add_routed(const std::function<bool(Pair)>& has_route) {
    std::vector<Pair> routed;
    for (const std::size_t near : ours.usable) {
      for (const std::size_t far : theirs.usable) {
        if (has_route({near, far})) routed.push_back({near, far});
      }
    }
    const auto load = [&](Pair pair) { return ours.load(pair.ours) + theirs.load(pair.theirs); };
    while (!routed.empty() && pairs.size() < max_pairs) {
      add(std::ranges::min(routed, {}, load));
      std::erase_if(routed, [&](Pair pair) {
        return ours.load(pair.ours) != 0 && theirs.load(pair.theirs) != 0;
      });
    }
  }
};

}  // namespace

std::vector<Pair> pair_up(std::span<const wire::Ip> ours, std::span<const wire::Ip> theirs,
                          const std::function<bool(Pair)>& has_route) {
  Pairing pairing{.ours = Ends(ours, theirs), .theirs = Ends(theirs, ours)};
  for (const std::size_t place : pairing.ours.usable) pairing.add_subnet(ours[place]);
  pairing.ours.drop_paired();
  pairing.theirs.drop_paired();
  pairing.add_routed(
      [&](Pair pair) { return ours[pair.ours].v6 == theirs[pair.theirs].v6 && has_route(pair); });
  return pairing.pairs;
}

}  // namespace polyrail::rail::tcp
