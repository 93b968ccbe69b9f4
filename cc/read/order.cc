#include "cc/read/order.h"

#include <algorithm>

#include "cc/base/random.h"

namespace tfs {
namespace {

// In the written order, a window stays in the cache between being read and being decoded.
constexpr uint64_t kInOrderWindowBytes = 256 << 10;
constexpr uint64_t kDealtReadBytes = 64 << 10;
constexpr uint64_t kMaxWindowBytes = 96 << 20;

constexpr uint64_t kBlockBytes = 64 << 10;
// A block is read with the rest of the spans at its ends, so much smaller ones would waste reads.
constexpr uint64_t kMinBlockBytes = 24 << 10;
constexpr uint64_t kRemoteBlockBytes = 1 << 20;
// Remote rows that are this close come in one request.
constexpr uint64_t kRemoteGapBytes = 128 << 10;
constexpr int64_t kWindowBlocks = 256;
constexpr int64_t kMinPartBlocks = 8;

enum Key : uint64_t { kRecords, kRotation, kStrata, kLastRound, kBlocks, kWindows, kVariants };

int64_t Share(int64_t total, int64_t part, int64_t num_parts) {
  return static_cast<__int128_t>(total) * part / num_parts;
}

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t RecordsIn(const Records& set, uint64_t bytes) {
  return std::max<uint64_t>(bytes / set.record_bytes(), 1);
}

}  // namespace

uint64_t GapBytes(const Records& set) {
  return std::max<uint64_t>(set.restart_bytes() / 2,
                            set.is_remote() ? kRemoteGapBytes : kSpanBytes);
}

Selection SelectRows(const Records& set, const int64_t* rows, size_t count) {
  std::vector<std::pair<int64_t, uint32_t>> wanted(count);
  for (size_t i = 0; i < count; ++i) wanted[i] = {set.PlaceOf(rows[i]), i};
  if (!std::is_sorted(wanted.begin(), wanted.end())) std::sort(wanted.begin(), wanted.end());
  const int64_t gap = GapBytes(set) / set.record_bytes();
  Selection selection;
  selection.picks.resize(count);
  std::vector<Range>& places = selection.places;
  int64_t before = 0;
  for (const auto& [place, number] : wanted) {
    if (places.empty() || place > places.back().end + gap) {
      before += places.empty() ? 0 : places.back().size();
      places.push_back({place, place});
    }
    places.back().end = place + 1;
    selection.picks[number] = before + place - places.back().begin;
  }
  return selection;
}

Order::Order(const Records& set, const OrderOptions& options)
    : set_(set),
      options_(options),
      key_(Derive(options.seed, options.epoch)),
      part_{Share(set.size(), options.part, options.num_parts),
            Share(set.size(), options.part + 1, options.num_parts)} {
  if (options.shuffle) {
    PlanBlocks();
    return;
  }
  uint64_t bytes = set.restart_bytes() != 0
                       ? std::max<int64_t>(set.widest_deal(), 4) * 8 * set.restart_bytes()
                       : std::max(set.widest_deal() * kDealtReadBytes, kInOrderWindowBytes);
  if (set.is_remote()) bytes = std::max(bytes, set.widest_deal() * kRemoteReadBytes);
  window_size_ = RecordsIn(set, std::min(bytes, kMaxWindowBytes));
}

// All parts must arrive at the same blocks and strata, so nothing here depends on which this is.
void Order::PlanBlocks() {
  const int64_t part_size = std::max<int64_t>(DivideUp(set_.size(), options_.num_parts), 1);
  uint64_t block_bytes = set_.restart_bytes() != 0
                             ? std::min(2 * set_.restart_bytes(), kMaxWindowBytes / 4)
                             : std::clamp(part_size * set_.record_bytes() / kWindowBlocks,
                                          kMinBlockBytes, kBlockBytes);
  if (set_.is_remote()) block_bytes = std::max(block_bytes, kRemoteBlockBytes);
  block_size_ = std::min(RecordsIn(set_, block_bytes), DivideUp(part_size, kMinPartBlocks));
  if (block_size_ == 1) {
    window_size_ = RecordsIn(set_, set_.is_remote() ? kRemoteReadBytes : kInOrderWindowBytes);
    return;
  }
  const int64_t most = std::min(kWindowBlocks * block_size_, RecordsIn(set_, kMaxWindowBytes));
  // The windows are equally long, so that the last is mixed as well as the others.
  window_size_ = DivideUp(part_size, std::max<int64_t>((part_size + most / 2) / most, 1));
  num_strata_ = std::max<int64_t>(window_size_ / block_size_, 1);
}

int64_t Order::BlockAt(int64_t turn) const {
  const int64_t num_blocks = set_.size() / block_size_;
  const int64_t round = turn / num_strata_, longer = num_blocks % num_strata_;
  int64_t stratum;
  if (round < num_blocks / num_strata_) {
    stratum = Permute(Derive(key_, kStrata), num_strata_, turn % num_strata_);
  } else {
    // Only the strata that have one block more take part in the last round.
    const int64_t nth = Permute(Derive(key_, kLastRound), longer, turn % num_strata_);
    stratum = DivideUp((nth + 1) * num_strata_, longer) - 1;
  }
  const int64_t first = Share(num_blocks, stratum, num_strata_);
  const int64_t size = Share(num_blocks, stratum + 1, num_strata_) - first;
  return first + Permute(Derive(Derive(key_, kBlocks), stratum), size, round);
}

void Order::SelectBlocks(Range positions, Selection* selection) const {
  const int64_t total = set_.size();
  // Each epoch cuts its blocks elsewhere, so that the same records do not always stay together.
  int64_t rotation = Below(Derive(key_, kRotation), total);
  // Across dealt files, that would split every block in two.
  if (set_.widest_deal() > 1) rotation -= rotation % block_size_;
  while (positions.size() > 0) {
    const int64_t turn = positions.begin / block_size_, within = positions.begin % block_size_;
    // What is left over after the whole blocks comes last.
    const int64_t block = turn < total / block_size_ ? BlockAt(turn) : turn;
    const int64_t first = (block * block_size_ + within + rotation) % total;
    const int64_t most = std::min(block_size_ - within, positions.size());
    selection->places.push_back(set_.FirstPlaces({first, first + most}, block_size_));
    positions.begin += selection->places.back().size();
  }
}

void Order::SelectInOrder(Range rows, Selection* selection) const {
  if (set_.widest_deal() == 1) {
    selection->places.push_back(rows);
    return;
  }
  selection->picks.resize(rows.size());
  uint32_t pick = 0;
  for (const int64_t first_row = rows.begin; rows.size() > 0;) {
    const auto [run, width] = set_.FirstRun(rows);
    for (int64_t head = run.begin; head < std::min(run.begin + width, run.end); ++head) {
      const int64_t place = set_.PlaceOf(head);
      selection->places.push_back({place, place + DivideUp(run.end - head, width)});
      for (int64_t row = head; row < run.end; row += width) {
        selection->picks[row - first_row] = pick++;
      }
    }
    rows.begin = run.end;
  }
}

Selection Order::Select(int64_t window) const {
  const bool varies = options_.shuffle && options_.variant != 0;
  const uint64_t key = varies ? Derive(Derive(key_, kVariants), options_.variant) : key_;
  // A shorter window stays the last, since a position tells its window by a division.
  const int64_t whole_windows = size() / window_size_;
  if (varies && num_strata_ != 0 && window < whole_windows) {
    window = Permute(key, whole_windows, window);
  }
  const int64_t begin = part_.begin + window * window_size_;
  const Range positions = {begin, std::min(begin + window_size_, part_.end)};
  Selection selection;
  if (!options_.shuffle) {
    SelectInOrder(positions, &selection);
  } else if (num_strata_ == 0) {
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      const int64_t drawn =
          varies ? part_.begin + Permute(key, size(), position - part_.begin) : position;
      const int64_t place = Permute(Derive(key_, kRecords), set_.size(), drawn);
      selection.places.push_back({place, place + 1});
    }
  } else {
    SelectBlocks(positions, &selection);
    selection.shuffle = true;
    selection.key = Derive(Derive(key, kWindows), begin);
  }
  return selection;
}

}  // namespace tfs
