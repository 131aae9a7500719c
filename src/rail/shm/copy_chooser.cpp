#include "rail/shm/copy_chooser.h"

#include <algorithm>
#include <bit>

namespace polyrail::rail::shm {
namespace {

constexpr std::size_t first_class_bytes = std::size_t{32} << 10U;
constexpr std::uint64_t sample_transfers = 8;
constexpr std::uint64_t sample_bytes = std::uint64_t{2} << 20U;
constexpr std::uint64_t ample_bytes = std::uint64_t{32} << 20U;  // in however few transfers
constexpr double first_patience = 2;
constexpr double usual_patience = 64;
constexpr double most_patience = 1024;
// A way has to win by this much, or noise would keep changing it.
constexpr double margin = 1.05;
// A stall spoils a sample, but nothing flatters one. So the best counts, and fades by this a
// sample.
constexpr double fading = 0.97;

std::size_t index_of(Way way) { return static_cast<std::size_t>(way); }
Way other(Way way) { return way == Way::attach ? Way::bounce : Way::attach; }

}  // namespace

// The guess is often wrong, so the first trial comes early. In the first class, attach's system
// calls outweigh the copy.
CopyChooser::CopyChooser(Way guess) {
  for (SizeClass& size_class : classes_) {
    size_class.way = guess;
    size_class.patience = first_patience;
  }
  classes_.front().way = Way::bounce;
}

CopyChooser::SizeClass& CopyChooser::class_of(std::size_t size) noexcept {
  const std::size_t index = std::bit_width((size - 1) / first_class_bytes);
  return classes_[std::min(index, classes_.size() - 1)];
}

Way CopyChooser::begin(std::size_t size, Time now) noexcept {
  SizeClass& size_class = class_of(size);
  size_class.pass_time(now);
  ++size_class.active[index_of(size_class.way)];
  ++size_class.begun;
  return size_class.way;
}

void CopyChooser::end(std::size_t size, Way way, Time now) noexcept {
  SizeClass& size_class = class_of(size);
  size_class.pass_time(now);
  const bool counts = size_class.unmixed();
  --size_class.active[index_of(way)];
  Sample& sample = size_class.sample;
  if (!counts) return;
  if (!sample.warm) {
    sample = {.warm = true};
    return;
  }
  sample.bytes += size;
  if ((++sample.transfers >= sample_transfers && sample.bytes >= sample_bytes) ||
      sample.bytes >= ample_bytes)
    size_class.judge();
}

bool CopyChooser::SizeClass::unmixed() const noexcept {
  return active[index_of(way)] != 0 && active[index_of(other(way))] == 0;
}

void CopyChooser::SizeClass::pass_time(Time now) noexcept {
  if (unmixed()) sample.busy += now - last_event;
  last_event = now;
}

void CopyChooser::SizeClass::judge() noexcept {
  const double rate =
      static_cast<double>(sample.bytes) / static_cast<double>(sample.busy.count() + 1);
  // A trial also takes in all that begin while its sample is being timed.
  const auto trial_transfers = static_cast<double>(sample.transfers + active[index_of(way)]);
  sample = {.warm = true};
  if (!on_trial) {
    best_rate = std::max(rate, fading * best_rate);
    if (static_cast<double>(begun) < patience * trial_transfers) return;
    on_trial = true;
    change_way();
    return;
  }
  on_trial = false;
  if (rate > margin * best_rate) {
    best_rate = rate;
    patience = usual_patience / 4;
    begun = 0;
  } else {
    patience = std::min(usual_patience * best_rate / rate, most_patience);
    change_way();
  }
}

void CopyChooser::SizeClass::change_way() noexcept {
  way = other(way);
  sample = {};
  begun = 0;
}

}  // namespace polyrail::rail::shm
