// Orders an epoch so that each batch holds rows of about one length.
//
// The shuffle's draws are cut into groups of whole batches. A group is sorted by length and cut
// into batches, which come in a random order. That alone would leave much padding, since the few
// longest rows of a group differ widely. So the groups of a larger pool sort their longest rows
// together, and share out the batches of those. Only these few rows cost a read of their own.

#ifndef TFS_CC_READ_GROUPING_H_
#define TFS_CC_READ_GROUPING_H_

#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "cc/base/range.h"

namespace tfs {

class Grouping {
 public:
  struct Sizes {
    int64_t total;           // The rows of the epoch.
    int64_t batch;           // The rows of one step of all the workers.
    int64_t group_batches;   // About so many batches are sorted together,
    int64_t pooled_batches;  // of which so many, at most a quarter, come from the pool.
  };

  struct Drawn {
    int64_t row;
    int32_t length;
  };
  // Returns the rows of these draws of the shuffle.
  using Draw = std::function<std::vector<Drawn>(Range draws)>;

  Grouping(const Sizes& sizes, uint64_t key, Draw draw);

  // The positions of the group that holds this one.
  Range GroupAt(int64_t position) const { return PositionsOf(NumberAt(position)); }
  // Returns the row at each position of a group. Any thread may call it.
  std::vector<int64_t> RowsOf(Range group) const;

 private:
  struct Item {
    uint64_t rank;  // Its length, with a little noise.
    int64_t draw;
    int64_t row;

    bool operator<(const Item& other) const {
      return rank != other.rank ? rank < other.rank : draw < other.draw;
    }
  };
  using Items = std::vector<Item>;

  int64_t NumberAt(int64_t position) const;
  Range PositionsOf(int64_t group) const;
  Items ItemsOf(int64_t group) const;
  void Blur(uint64_t key, Items* sorted) const;
  void AddShareOfPool(int64_t group, Items* items) const;

  const int64_t total_;
  const int64_t batch_;
  const int64_t num_batches_;  // The whole ones.
  const int64_t num_groups_;
  const int64_t pooled_rows_;  // Of each group.
  const int64_t num_pools_;
  const uint64_t key_;
  const Draw draw_;

  // The longest rows of the pool that was used last, in batches. They only save time.
  mutable std::mutex mutex_;
  mutable int64_t kept_pool_ = -1;
  mutable Items kept_;
};

}  // namespace tfs

#endif  // TFS_CC_READ_GROUPING_H_
