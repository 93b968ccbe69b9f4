// Which row of a view a shuffle finds at each place, in one epoch.
//
// Neighbouring crops are nearly the same, so a block of them would show a trainer only one signal.
// The blocks of a stratum are therefore woven together, up to `most_strands` at a time: their rows
// are cut into cells with one row for each of the blocks, and each block gets a random row of every
// cell. A block then reaches across all the signals that those blocks had together.
//
// Also, a mix chooses the rows that it repeats once more than the others.

#ifndef TFS_CC_READ_PLACEMENT_H_
#define TFS_CC_READ_PLACEMENT_H_

#include <cstdint>
#include <vector>

#include "cc/read/records.h"

namespace tfs {

struct Placement {
  // Returns the rows of `set` that lie at these places.
  std::vector<int64_t> RowsAt(const Records& set, Range places) const;

  int64_t block_size = 1;
  int64_t num_strata = 1;
  int64_t most_strands = 1;  // With 1, no blocks are woven.
  int64_t rotation = 0;      // The row at which the first stratum begins.
  uint64_t cells_key = 0;
  uint64_t repeats_key = 0;
};

}  // namespace tfs

#endif  // TFS_CC_READ_PLACEMENT_H_
