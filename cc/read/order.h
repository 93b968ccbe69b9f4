#ifndef TFS_CC_READ_ORDER_H_
#define TFS_CC_READ_ORDER_H_

#include <cstdint>
#include <vector>

#include "cc/frame/seek_index.h"
#include "cc/read/records.h"

namespace tfs {

struct OrderOptions {
  bool shuffle = false;
  uint64_t seed = 0;
  uint64_t epoch = 0;
  int64_t part = 0;  // Of `num_parts`, which together hold every record once.
  int64_t num_parts = 1;
  // Any value but 0 gives a shuffled part another order, and leaves it the same records.
  uint64_t variant = 0;
};

// What to read, and in which order to give it out.
struct Selection {
  std::vector<Range> places;
  // Each is the number of a record among those of `places`. If there are none, all the records
  // are given out: shuffled if `shuffle` is set, and otherwise as they lie.
  std::vector<uint32_t> picks;
  bool shuffle = false;
  uint64_t key = 0;
};

// Reading through a gap this short between two rows costs less than starting anew.
uint64_t GapBytes(const Records& set);

// Selects any rows, which may repeat.
Selection SelectRows(const Records& set, const int64_t* rows, size_t count);

// The order of one part of one epoch, cut into windows that are each read at once. It follows from
// the options and from the number and size of the records, and needs no memory for them.
//
// A shuffle cuts the records into blocks, and the blocks into as many strata as a window has room
// for. The epoch takes a random block from each stratum in turn. So every window samples the whole
// set evenly, however that is sorted. A window's records are then shuffled uniformly.
class Order {
 public:
  Order(const Records& set, const OrderOptions& options);

  int64_t size() const { return part_.size(); }
  int64_t window_size() const { return window_size_; }
  Selection Select(int64_t window) const;

 private:
  void PlanBlocks();
  int64_t BlockAt(int64_t turn) const;
  void SelectBlocks(Range positions, Selection* selection) const;
  void SelectInOrder(Range rows, Selection* selection) const;

  const Records& set_;
  const OrderOptions options_;
  const uint64_t key_;
  const Range part_;  // Its positions in the whole epoch.
  int64_t window_size_ = 1;
  int64_t block_size_ = 1;
  int64_t num_strata_ = 0;  // 0 if records are so large that each is drawn on its own.
};

}  // namespace tfs

#endif  // TFS_CC_READ_ORDER_H_
