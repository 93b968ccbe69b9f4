// The order in which an epoch reads the records. Reading small records at random would be slow, so
// a shuffle has two steps.
//
// 1. It cuts the records into blocks of up to 64 KiB, or about 512 KiB in compressed shards, and
//    divides those into as many consecutive strata as a window has room for. The epoch takes a
//    random block from each stratum in turn, so every window samples all the data evenly. A keyed
//    Feistel network permutes the blocks, which needs no table.
// 2. It cuts each window, of about 256 blocks or 96 MiB, into up to 128 lanes. It shuffles each
// lane
//    uniformly, and takes their records in turn.
//
// A part of an epoch is a consecutive range of the drawn blocks. The workers of a Loader share the
// order of the whole epoch instead: see turns.h.

#ifndef TFS_CC_READ_ORDER_H_
#define TFS_CC_READ_ORDER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "cc/frame/seek_index.h"
#include "cc/read/grouping.h"
#include "cc/read/placement.h"
#include "cc/read/records.h"
#include "cc/read/turns.h"

namespace tfs {

struct OrderOptions {
  bool shuffle = false;
  uint64_t seed = 0;
  uint64_t epoch = 0;
  int64_t part = 0;  // Of `num_parts`, which together hold every record once.
  int64_t num_parts = 1;
  // Any value but 0 gives a shuffled part another order, and leaves it the same records.
  uint64_t variant = 0;
  // The workers that share the part step by step, and the one whose records are wanted.
  Steps steps = {};
  // With a length for each row, a shuffle gives each step rows of about one length. There must be
  // only one part, and the first step must begin at a multiple of a step's rows.
  std::shared_ptr<const std::vector<int32_t>> lengths = nullptr;
};

// What to read, and in which order to give it out.
struct Selection {
  std::vector<Range> places;
  // Each is the number of a record among those of `places`. If there are none, all the records
  // are given out as they lie.
  std::vector<uint32_t> picks;
  // If it is set, it makes the picks. That takes long enough to be done beside the reading.
  std::function<void(std::vector<uint32_t>*)> draw_picks;
  int64_t size = 0;  // How many records are given out.
};

// Reading through a gap this short between two rows costs less than starting anew.
uint64_t GapBytes(const Records& set);

// Whether the length of a gap between rows is judged by the mean record, or is weighed.
enum class Gaps { kByMean, kWeighed };

// Selects any rows, which may repeat.
Selection SelectRows(const Records& set, const int64_t* rows, size_t count, Gaps gaps);

// Returns the rows that a selection gives out, in their order.
std::vector<int64_t> RowsOf(const Records& set, Selection selection);

// The order of one part of one epoch, cut into windows that are each read at once. It follows from
// the options and from the number and size of the records, and needs no memory for them.
//
// A shuffle cuts the records into blocks, and the blocks into as many strata as a window has room
// for. The epoch takes a random block from each stratum in turn. So every window samples the whole
// set evenly, however that is sorted. A window's records are cut into lanes, each lane is shuffled
// uniformly, and the lanes give their records in turn. cc/read/turns.h says what lanes are for.
//
// The methods count in the turns of the worker, which are the part's positions if it is alone.
class Order {
 public:
  Order(const Records& set, const OrderOptions& options);
  Order(const Order&) = delete;

  int64_t size() const { return size_; }
  const Turns& turns() const { return turns_; }
  // If there is one, the places of a selection are those of the set in this placement.
  const std::optional<Placement>& placement() const { return placement_; }
  // About how many of a window's records the worker reads.
  int64_t usual_window_size() const;
  // What a window weighs for all the workers if it is mixed in memory, and otherwise 0.
  uint64_t mixed_bytes() const { return is_mixed_ ? window_size_ * set_.record_bytes() : 0; }
  // It differs between two orders of the same records and options, as on a disk and in a store.
  uint64_t signature() const;

  // The turns of the window that holds this one.
  Range WindowAt(int64_t turn) const;
  Selection Select(Range window) const;
  // It is slow, and meant for messages.
  int64_t RowAt(int64_t turn) const;

 private:
  void PlanInOrder();
  void PlanBlocks();
  void PlanPlacement();
  void PlanGroups();
  int64_t MostStrands() const;
  int64_t Rotation() const;
  int64_t SingleAt(int64_t draw) const;
  std::vector<Grouping::Drawn> Draw(Range draws) const;
  Range PositionsAround(int64_t turn) const;
  int64_t BlockAt(int64_t draw) const;
  uint64_t VariantKey() const;
  void SelectBlocks(Range draws, Selection* selection) const;
  Selection SelectLanes(Range positions) const;
  Selection SelectSingles(Range positions) const;
  Selection SelectGroup(Range positions) const;
  Selection SelectInOrder(Range positions) const;

  const Records& set_;
  const OrderOptions options_;
  const uint64_t key_;
  const Range part_;         // Its positions in the whole epoch.
  int64_t window_size_ = 1;  // For all the workers together.
  int64_t block_size_ = 1;
  int64_t num_strata_ = 0;  // 0 if records are so large that each is drawn on its own.
  int lane_bits_ = 0;
  bool is_mixed_ = false;
  bool is_woven_ = false;
  std::optional<Placement> placement_;
  std::optional<Grouping> grouping_;
  uint64_t groups_signature_ = 0;
  Turns turns_;
  int64_t size_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_READ_ORDER_H_
