#include "cc/read/order.h"

#include <algorithm>
#include <numeric>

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
// A worker may read a single lane of each window, so a lane must be worth a read.
constexpr uint64_t kMinLaneBytes = 64 << 10;
constexpr int kMaxLaneBits = 7;
// To reach more signals at a time, a shuffle reads up to so many bytes for each byte of crops. It
// goes further the more they overlap, since it would otherwise stay longer with the same signals.
constexpr double kFewestCropReads = 1.5, kMostCropReads = 4, kCropReadsPerGrowth = 1.0 / 3;

// So many batches are sorted by length together. They are fewer if the memory has no room for them
// and single rows are costly to read.
constexpr int64_t kGroupBatches = 64, kMinGroupBatches = 16;
// One batch of a group in so many comes from its pool.
constexpr int64_t kBatchesPerPooled = 16;

enum Key : uint64_t {
  kRecords,
  kRotation,
  kStrata,
  kLastRound,
  kBlocks,
  kWindows,
  kVariants,
  kLanes,
  kCells,
  kRepeats,
  kGroups,
};

int64_t RecordsIn(const Records& set, uint64_t bytes) {
  return std::max<uint64_t>(bytes / set.record_bytes(), 1);
}

}  // namespace

uint64_t GapBytes(const Records& set) {
  return std::max<uint64_t>(set.restart_bytes() / 2,
                            set.is_remote() ? kRemoteGapBytes : kSpanBytes);
}

Selection SelectRows(const Records& set, const int64_t* rows, size_t count, Gaps gaps) {
  std::vector<std::pair<int64_t, uint32_t>> wanted(count);
  for (size_t i = 0; i < count; ++i) wanted[i] = {set.PlaceOf(rows[i]), i};
  if (!std::is_sorted(wanted.begin(), wanted.end())) std::sort(wanted.begin(), wanted.end());
  const uint64_t gap_bytes = GapBytes(set);
  const int64_t gap_records = gap_bytes / set.record_bytes();
  const auto is_short = [&](Range gap) {
    return gap.size() <= gap_records &&
           (gaps == Gaps::kByMean || gap.size() <= 0 || set.Weigh(gap).own <= 2 * gap_bytes);
  };
  Selection selection;
  selection.size = count;
  selection.picks.resize(count);
  std::vector<Range>& places = selection.places;
  int64_t before = 0;
  for (const auto& [place, number] : wanted) {
    if (places.empty() || !is_short({places.back().end, place})) {
      before += places.empty() ? 0 : places.back().size();
      places.push_back({place, place});
    }
    places.back().end = place + 1;
    selection.picks[number] = before + place - places.back().begin;
  }
  return selection;
}

std::vector<int64_t> RowsOf(const Records& set, Selection selection) {
  std::vector<int64_t> lying;
  for (const Range places : selection.places) {
    for (int64_t at = places.begin; at < places.end; ++at) lying.push_back(set.RowOf(at));
  }
  if (selection.draw_picks) selection.draw_picks(&selection.picks);
  if (selection.picks.empty()) return lying;
  std::vector<int64_t> rows;
  for (const uint32_t pick : selection.picks) rows.push_back(lying[pick]);
  return rows;
}

Order::Order(const Records& set, const OrderOptions& options)
    : set_(set),
      options_(options),
      key_(Derive(options.seed, options.epoch)),
      part_(PartOf(set.size(), options.part, options.num_parts)) {
  options.shuffle ? PlanBlocks() : PlanInOrder();
  is_mixed_ = num_strata_ != 0;
  if (options.shuffle) PlanPlacement();
  if (options.shuffle && options.lengths) PlanGroups();
  // Only a mixed window has a bearing on the order. Any other is sized for one worker.
  if (!is_mixed_) window_size_ *= options.steps.num_workers;
  turns_ = Turns(options.steps, part_.size(), lane_bits_);
  size_ = turns_.CountBefore(part_.size());
}

void Order::PlanInOrder() {
  const int64_t width = set_.widest_deal();
  uint64_t bytes = set_.restart_bytes() != 0
                       ? std::max<int64_t>(width, 4) * 8 * set_.restart_bytes()
                       : std::max(width * kDealtReadBytes, kInOrderWindowBytes);
  if (set_.is_remote()) bytes = std::max(bytes, width * kRemoteReadBytes);
  window_size_ = RecordsIn(set_, std::min(bytes, kMaxWindowBytes));
}

// All parts must arrive at the same blocks and strata, so nothing here depends on which this is.
void Order::PlanBlocks() {
  const int64_t part_size = std::max<int64_t>(DivideUp(set_.size(), options_.num_parts), 1);
  uint64_t block_bytes = set_.restart_bytes() != 0
                             ? std::min(2 * set_.restart_bytes(), kMaxWindowBytes / 4)
                             : std::clamp(part_size * set_.record_bytes() / kWindowBlocks,
                                          kMinBlockBytes, kBlockBytes);
  if (set_.is_remote()) block_bytes = std::max(block_bytes, kRemoteBlockBytes);
  if (set_.crop_growth() != 0) {
    // A window of crops grows until it reaches all the signals, or has no more room.
    const double reaching = static_cast<double>(set_.size()) / MostStrands() * set_.record_bytes();
    const uint64_t window_bytes = std::min<double>(reaching, kMaxWindowBytes);
    block_bytes = std::max(block_bytes, window_bytes / kWindowBlocks);
  }
  block_size_ = std::min(RecordsIn(set_, block_bytes), DivideUp(part_size, kMinPartBlocks));
  if (block_size_ == 1) {
    window_size_ = RecordsIn(set_, set_.is_remote() ? kRemoteReadBytes : kInOrderWindowBytes);
    return;
  }
  const int64_t most = std::min(kWindowBlocks * block_size_, RecordsIn(set_, kMaxWindowBytes));
  // The windows are equally long, so that the last is mixed as well as the others.
  window_size_ = DivideUp(part_size, std::max<int64_t>((part_size + most / 2) / most, 1));
  num_strata_ = std::max<int64_t>(window_size_ / block_size_, 1);
  const int64_t most_lanes = window_size_ / RecordsIn(set_, kMinLaneBytes);
  while (lane_bits_ < kMaxLaneBits && 2 << lane_bits_ <= most_lanes) ++lane_bits_;
}

int64_t Order::MostStrands() const {
  const double growth = set_.crop_growth();
  const double reads = std::clamp(kCropReadsPerGrowth * growth, kFewestCropReads, kMostCropReads);
  return std::clamp<double>(reads * growth, 1, set_.size() + 1);
}

// Each epoch cuts its blocks elsewhere, so that the same records do not always stay together.
int64_t Order::Rotation() const {
  const int64_t rotation = Below(Derive(key_, kRotation), set_.size());
  // Across dealt files, that would split every block in two.
  return set_.widest_deal() > 1 ? rotation - rotation % block_size_ : rotation;
}

void Order::PlanPlacement() {
  is_woven_ = num_strata_ != 0 && MostStrands() > 1 && set_.size() / block_size_ > num_strata_;
  if (!is_woven_ && !set_.repeats_vary()) return;
  Placement& placement = placement_.emplace();
  placement.block_size = block_size_;
  placement.repeats_key = Derive(VariantKey(), kRepeats);
  if (!is_woven_) return;
  placement.num_strata = num_strata_;
  placement.most_strands = MostStrands();
  placement.rotation = Rotation();
  placement.cells_key = Derive(key_, kCells);
}

// Nothing here depends on how many workers share a step.
void Order::PlanGroups() {
  const int64_t batch = std::min<__int128_t>(
      static_cast<__int128_t>(options_.steps.batch_size) * options_.steps.num_workers,
      set_.size() + 1);
  const uint64_t single_bytes = set_.is_remote() ? kRemoteBlockBytes : GapBytes(set_);
  const bool singles_are_cheap = !is_mixed_ || single_bytes <= 4 * set_.record_bytes();
  const int64_t room = RecordsIn(set_, kMaxWindowBytes) / batch;
  int64_t batches = std::max(window_size_ / batch, kGroupBatches);
  if (!singles_are_cheap) batches = std::max(std::min(batches, room), kMinGroupBatches);
  int64_t pooled = DivideUp(batches, kBatchesPerPooled);
  if (!singles_are_cheap) {
    // Reading the pooled rows may cost half as much as reading the group.
    pooled = std::min<int64_t>(pooled, batches * set_.record_bytes() / 2 / single_bytes);
  }
  grouping_.emplace(Grouping::Sizes{set_.size(), batch, batches, pooled}, Derive(key_, kGroups),
                    [this](Range draws) { return Draw(draws); });
  for (const int64_t size : {block_size_, num_strata_, batch, batches, pooled}) {
    groups_signature_ = Derive(groups_signature_, size);
  }
  lane_bits_ = 0;
  // A group that has no room is read in parts, as any heavy window is.
  is_mixed_ = is_mixed_ && (batches <= room || !singles_are_cheap);
  window_size_ = is_mixed_ ? std::min(batches * batch, RecordsIn(set_, kMaxWindowBytes))
                           : RecordsIn(set_, kRemoteReadBytes);
}

int64_t Order::usual_window_size() const {
  const int64_t workers = options_.steps.num_workers;
  const int64_t shares = is_mixed_ && !grouping_ ? std::min(workers, turns_.num_lanes()) : workers;
  return std::max<int64_t>(window_size_ / shares, 1);
}

uint64_t Order::signature() const {
  uint64_t signature = is_mixed_ ? Derive(Derive(block_size_, window_size_), lane_bits_) : 0;
  if (grouping_) signature = groups_signature_;
  if (is_woven_) signature = Derive(Derive(signature, kCells), MostStrands());
  if (options_.shuffle && set_.repeats_vary()) signature = Derive(signature, kRepeats);
  return signature;
}

int64_t Order::BlockAt(int64_t draw) const {
  const int64_t num_blocks = set_.size() / block_size_;
  const int64_t round = draw / num_strata_, longer = num_blocks % num_strata_;
  int64_t stratum;
  if (round < num_blocks / num_strata_) {
    stratum = Permute(Derive(key_, kStrata), num_strata_, draw % num_strata_);
  } else {
    // Only the strata that have one block more take part in the last round.
    const int64_t nth = Permute(Derive(key_, kLastRound), longer, draw % num_strata_);
    stratum = DivideUp((nth + 1) * num_strata_, longer) - 1;
  }
  const Range blocks = PartOf(num_blocks, stratum, num_strata_);
  return blocks.begin + Permute(Derive(Derive(key_, kBlocks), stratum), blocks.size(), round);
}

// `draws` count the records of the whole epoch's blocks, in the order in which those are drawn.
void Order::SelectBlocks(Range draws, Selection* selection) const {
  const int64_t total = set_.size();
  // Woven blocks are rotated by their placement.
  const int64_t rotation = is_woven_ ? 0 : Rotation();
  while (draws.size() > 0) {
    const int64_t draw = draws.begin / block_size_, within = draws.begin % block_size_;
    // What is left over after the whole blocks comes last.
    const int64_t block = draw < total / block_size_ ? BlockAt(draw) : draw;
    const int64_t first = (block * block_size_ + within + rotation) % total;
    const int64_t most = std::min(block_size_ - within, draws.size());
    selection->places.push_back(set_.FirstPlaces({first, first + most}, block_size_));
    draws.begin += selection->places.back().size();
  }
}

uint64_t Order::VariantKey() const {
  return options_.variant == 0 ? key_ : Derive(Derive(key_, kVariants), options_.variant);
}

Selection Order::SelectLanes(Range positions) const {
  int64_t window = positions.begin / window_size_;
  // A shorter window stays the last, since a position tells its window by a division.
  const int64_t whole_windows = part_.size() / window_size_;
  if (options_.variant != 0 && window < whole_windows) {
    window = Permute(VariantKey(), whole_windows, window);
  }
  const int64_t first_draw = part_.begin + window * window_size_;
  const uint64_t key = Derive(Derive(VariantKey(), kWindows), first_draw);

  // Each window begins with another lane, so that a worker does not keep to the same strata.
  const int64_t num_lanes = turns_.num_lanes(), first_lane = Below(Derive(key, kLanes), num_lanes);
  const std::vector<bool> is_wanted = turns_.ResiduesIn(positions);
  std::vector<Range> slots(num_lanes, {0, 0});  // By residue: where in the selection a lane lies.
  int64_t num_slots = 0;
  Selection selection;
  Range draws = {first_draw, first_draw};
  for (int64_t i = 0; i < num_lanes; ++i) {
    const int64_t residue = turns_.ResidueOfLane((first_lane + i) % num_lanes);
    const int64_t count = turns_.CountWith(residue, positions);
    if (is_wanted[residue]) {
      slots[residue] = {num_slots, num_slots + count};
      num_slots += count;
      draws.end += count;
    } else {
      SelectBlocks(draws, &selection);
      draws = {draws.end + count, draws.end + count};
    }
  }
  SelectBlocks(draws, &selection);

  selection.size = turns_.CountBefore(positions.end) - turns_.CountBefore(positions.begin);
  selection.draw_picks = [turns = turns_, slots = std::move(slots), size = selection.size,
                          num_slots, positions, key](std::vector<uint32_t>* picks) {
    std::vector<uint32_t> shuffled(num_slots);
    std::iota(shuffled.begin(), shuffled.end(), 0);
    for (size_t residue = 0; residue < slots.size(); ++residue) {
      Shuffle(key + residue, shuffled.data() + slots[residue].begin, slots[residue].size());
    }
    picks->resize(size);
    uint32_t* next = picks->data();
    turns.ForEach(positions, [&](int64_t position) {
      const Range lane = slots[turns.ResidueOf(position)];
      *next++ = shuffled[lane.begin + turns.NumberInLane(position, positions.begin)];
    });
  };
  return selection;
}

int64_t Order::SingleAt(int64_t draw) const {
  return Permute(Derive(key_, kRecords), set_.size(), draw);
}

Selection Order::SelectSingles(Range positions) const {
  Selection selection;
  turns_.ForEach(positions, [&](int64_t position) {
    if (options_.variant != 0) position = Permute(VariantKey(), part_.size(), position);
    const int64_t place = SingleAt(part_.begin + position);
    selection.places.push_back({place, place + 1});
  });
  selection.size = selection.places.size();
  return selection;
}

std::vector<Grouping::Drawn> Order::Draw(Range draws) const {
  Selection selection;
  if (num_strata_ != 0) SelectBlocks(draws, &selection);
  for (int64_t draw = draws.begin; num_strata_ == 0 && draw < draws.end; ++draw) {
    const int64_t place = SingleAt(draw);
    selection.places.push_back({place, place + 1});
  }
  const std::vector<int32_t>& lengths = *options_.lengths;
  std::vector<Grouping::Drawn> drawn;
  drawn.reserve(draws.size());
  for (const Range places : selection.places) {
    std::vector<int64_t> placed;
    if (placement_) placed = placement_->RowsAt(set_, places);
    for (int64_t i = 0; i < places.size(); ++i) {
      const int64_t row = set_.RowOf(places.begin + i);
      drawn.push_back({row, lengths[placement_ ? placed[i] : row]});
    }
  }
  return drawn;
}

Selection Order::SelectGroup(Range positions) const {
  const std::vector<int64_t> all = grouping_->RowsOf(positions);
  std::vector<int64_t> rows;
  turns_.ForEach(positions, [&](int64_t at) { rows.push_back(all[at - positions.begin]); });
  return SelectRows(set_, rows.data(), rows.size(), Gaps::kByMean);
}

Selection Order::SelectInOrder(Range positions) const {
  if (options_.steps.num_workers > 1) {
    std::vector<int64_t> rows;
    turns_.ForEach(positions, [&](int64_t position) { rows.push_back(part_.begin + position); });
    return SelectRows(set_, rows.data(), rows.size(), Gaps::kByMean);
  }
  Range rows = {part_.begin + std::max(positions.begin, options_.steps.start),
                part_.begin + positions.end};
  Selection selection;
  selection.size = rows.size();
  if (set_.widest_deal() == 1) {
    selection.places.push_back(rows);
    return selection;
  }
  selection.picks.resize(rows.size());
  uint32_t pick = 0;
  ForEachFileRun(set_, rows, [&](Range places, int64_t first_row, int64_t step) {
    selection.places.push_back(places);
    uint32_t* const picks = &selection.picks[first_row - rows.begin];
    for (int64_t i = 0; i < places.size(); ++i) picks[i * step] = pick++;
  });
  return selection;
}

// The positions of the window that holds this turn, those of other workers too.
Range Order::PositionsAround(int64_t turn) const {
  if (grouping_) return grouping_->GroupAt(turns_.PositionAt(turn));
  const int64_t begin = turns_.PositionAt(turn) / window_size_ * window_size_;
  return {begin, std::min(begin + window_size_, part_.size())};
}

Range Order::WindowAt(int64_t turn) const {
  const Range positions = PositionsAround(turn);
  return {turns_.CountBefore(positions.begin), turns_.CountBefore(positions.end)};
}

Selection Order::Select(Range window) const {
  const Range positions = PositionsAround(window.begin);
  if (!options_.shuffle) return SelectInOrder(positions);
  if (grouping_) return SelectGroup(positions);
  return num_strata_ == 0 ? SelectSingles(positions) : SelectLanes(positions);
}

int64_t Order::RowAt(int64_t turn) const {
  const Range window = WindowAt(turn);
  const int64_t row = RowsOf(set_, Select(window))[turn - window.begin];
  return placement_ ? placement_->RowsAt(set_, {row, row + 1})[0] : row;
}

}  // namespace tfs
