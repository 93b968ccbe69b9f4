// The ways to make rows from stretches of other rows. They need only those rows' lengths.

#ifndef TFS_CC_VIEW_SEGMENTS_H_
#define TFS_CC_VIEW_SEGMENTS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "cc/base/range.h"

namespace tfs {

// Some items of one row of the base. It is never empty.
struct Segment {
  int64_t row;
  Range items;
  bool is_whole_row = false;
};

class Segmenter {
 public:
  virtual ~Segmenter() = default;
  virtual int64_t size() const = 0;
  virtual void AppendSegments(int64_t row, std::vector<Segment>* segments) const = 0;
  // About how many consecutive rows draw on one stretch of the base.
  virtual double RowsThatShareReads() const = 0;
  // Whether a shuffle should give its rows as random crops.
  virtual bool makes_crops() const { return false; }
};

using Lengths = std::vector<int32_t>;

// Every `step` items of each row, a window of `size` that lies wholly inside it.
std::unique_ptr<Segmenter> Windows(const Lengths& lengths, int64_t size, int64_t step);

// The rows end to end, cut every `length` items.
std::unique_ptr<Segmenter> EndToEnd(const Lengths& lengths, int64_t length);

// Rows of at most `length` items, in which only a longer row is cut. They are packed by best fit,
// the longest first, among neighbours, so that the base is still read in large pieces.
std::unique_ptr<Segmenter> BestFit(Lengths lengths, int64_t length);

}  // namespace tfs

#endif  // TFS_CC_VIEW_SEGMENTS_H_
