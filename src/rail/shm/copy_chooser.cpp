#include "rail/shm/copy_chooser.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace polyrail::rail::shm {
namespace {

constexpr std::size_t first_class_bytes = std::size_t{32} << 10U;
constexpr std::uint64_t sample_transfers = 4;
constexpr std::uint64_t sample_bytes = std::uint64_t{1} << 20U;
constexpr std::uint64_t ample_bytes = std::uint64_t{16} << 20U;  // in however few transfers
// The caches make no difference to a transfer of this size, so one by itself is trial enough.
constexpr std::uint64_t huge_bytes = std::uint64_t{128} << 20U;
// So many trials' worth of transfers pass between two trials of ways that are equally fast.
constexpr double usual_patience = 64;
constexpr double most_patience = 1024;
// A way has to win by this much, or noise would keep changing it.
constexpr double margin = 1.05;
// A stall spoils a sample, but nothing flatters one. So the best of so many counts.
constexpr std::uint32_t samples_per_way = 2;

std::size_t index_of(Way way) { return static_cast<std::size_t>(way); }
Way other(Way way) { return way == Way::one ? Way::other : Way::one; }

}  // namespace

CopyChooser::CopyChooser(Way guess, Way guess_if_short, std::uint32_t trusted) {
  for (SizeClass& size_class : classes_) {
    size_class.way = guess;
    size_class.untimed = trusted;
  }
  class_of(first_class_bytes).way = class_of(2 * first_class_bytes).way = guess_if_short;
}

CopyChooser::SizeClass& CopyChooser::class_of(std::size_t size) noexcept {
  const std::size_t index = std::bit_width((size - 1) / first_class_bytes);
  return classes_[std::min(index, classes_.size() - 1)];
}

std::optional<Way> CopyChooser::pass(std::size_t size) noexcept {
  SizeClass& size_class = class_of(size);
  if (size_class.untimed == 0) return std::nullopt;
  --size_class.untimed;
  return size_class.way;
}

Way CopyChooser::begin(std::size_t size, Time now) noexcept {
  SizeClass& size_class = class_of(size);
  size_class.pass_time(now);
  size_class.sample.warm |= size_class.idle() && size >= huge_bytes;
  ++size_class.active[index_of(size_class.way)];
  return size_class.way;
}

void CopyChooser::end(std::size_t size, Way way, Time now) noexcept {
  SizeClass& size_class = class_of(size);
  size_class.pass_time(now);
  const bool counts = size_class.unmixed() && size_class.untimed == 0;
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

// One way may end a transfer sooner only by putting off other work, such as our own sends. So the
// pause after a stretch of transfers counts too, unless it is longer than the stretch.
void CopyChooser::SizeClass::pass_time(Time now) noexcept {
  if (unmixed()) {
    sample.busy += now - last_event;
    stretch += now - last_event;
  } else if (idle()) {
    sample.busy += std::min(now - last_event, std::exchange(stretch, {}));
  }
  last_event = now;
}

void CopyChooser::SizeClass::judge() noexcept {
  const double rate =
      static_cast<double>(sample.bytes) / static_cast<double>(sample.busy.count() + 1);
  // A trial also takes in all that begin while its samples are being timed.
  const auto trial_transfers =
      static_cast<double>((samples_per_way * sample.transfers) + active[index_of(way)]);
  double& best = best_rates[index_of(way)];
  best = std::max(best, rate);
  samples += samples == samples_per_way && sample.transfers == 1 && sample.bytes >= huge_bytes
                 ? samples_per_way
                 : 1;
  sample = {.warm = samples % samples_per_way != 0};
  if (samples == samples_per_way) way = other(way);
  if (samples != 2 * samples_per_way) return;
  const double lead = best_rates[index_of(other(way))] / best;  // of the way before the trial
  const bool won = lead * margin < 1;
  const double patience = won ? usual_patience / 4 : std::min(usual_patience * lead, most_patience);
  untimed = static_cast<std::uint32_t>(patience * trial_transfers);
  if (!won) way = other(way);
  samples = 0;
  best_rates = {};
}

}  // namespace polyrail::rail::shm
