// Which positions of an epoch go to which of the workers that train together.
//
// The positions are dealt to a few lanes in turn, and a shuffle keeps the records of each lane
// together in the files. A step is the next `num_workers * batch_size` positions. They are sorted
// by lane and cut evenly. So a worker stays within the same few lanes, and need read only those.
//
// A position's lane is its last bits in reverse. Any run of positions is then spread evenly over
// any run of lanes, which makes that hold for any number of workers and any batch size.

#ifndef TFS_CC_READ_TURNS_H_
#define TFS_CC_READ_TURNS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/base/range.h"

namespace tfs {

struct Steps {
  int64_t start = 0;  // The position at which the first step begins.
  int64_t batch_size = 1;
  int64_t count = 1;  // The last step takes all that is left, be that more or less.
  int64_t worker = 0;
  int64_t num_workers = 1;
};

// The positions of one worker. Its "turns" count them from 0, in their order.
class Turns {
 public:
  Turns() = default;
  // There are `total` positions, in `1 << lane_bits` lanes.
  Turns(const Steps& steps, int64_t total, int lane_bits)
      : steps_(steps), total_(total), lane_bits_(lane_bits) {}

  int64_t num_lanes() const { return int64_t{1} << lane_bits_; }
  // A position's residue is what remains when it is divided by the number of lanes.
  int64_t ResidueOf(int64_t position) const { return position & (num_lanes() - 1); }
  int64_t ResidueOfLane(int64_t lane) const;
  // Those of `positions` that have this residue: the first of them, and how many there are.
  int64_t FirstWith(int64_t residue, Range positions) const {
    return positions.begin + ResidueOf(residue - positions.begin);
  }
  int64_t CountWith(int64_t residue, Range positions) const {
    return (positions.end - FirstWith(residue, positions) + num_lanes() - 1) >> lane_bits_;
  }
  // How many positions of the same lane come before this one, from `begin` on.
  int64_t NumberInLane(int64_t position, int64_t begin) const {
    return (position - begin) >> lane_bits_;
  }

  // How many of the worker's positions lie below this one.
  int64_t CountBefore(int64_t position) const;
  int64_t PositionAt(int64_t turn) const;
  // For each residue, whether the worker may have one of these positions with it.
  std::vector<bool> ResiduesIn(Range positions) const;

  // Calls `visit` with each of these positions that is the worker's, in order.
  template <typename Visit>
  void ForEach(Range positions, Visit visit) const;

 private:
  int64_t StepAt(int64_t position) const;
  Range PositionsOf(int64_t step) const;
  // The worker's positions in a step. Each range stands for those of them that have the residue of
  // its first, and the ranges are sorted by that.
  std::vector<Range> RunsOf(int64_t step) const;

  Steps steps_;
  int64_t total_ = 0;
  int lane_bits_ = 0;
};

template <typename Visit>
void Turns::ForEach(Range positions, Visit visit) const {
  positions.begin = std::max(positions.begin, steps_.start);
  if (steps_.num_workers == 1) {
    for (int64_t position = positions.begin; position < positions.end; ++position) visit(position);
    return;
  }
  if (positions.size() <= 0) return;
  for (int64_t step = StepAt(positions.begin); step <= StepAt(positions.end - 1); ++step) {
    std::vector<Range> runs = RunsOf(step);
    Range all = {positions.end, positions.begin};
    for (const Range run : runs) all = {std::min(all.begin, run.begin), std::max(all.end, run.end)};
    all = Overlap(all, positions);
    for (int64_t round = all.begin - ResidueOf(all.begin); round < all.end; round += num_lanes()) {
      for (const Range run : runs) {
        const int64_t position = round + ResidueOf(run.begin);
        if (run.Has(position) && all.Has(position)) visit(position);
      }
    }
  }
}

}  // namespace tfs

#endif  // TFS_CC_READ_TURNS_H_
