#ifndef TFS_CC_EXAMPLE_PACKING_H_
#define TFS_CC_EXAMPLE_PACKING_H_

#include <cstdint>
#include <vector>

namespace tfs {

// How another tool has put an array, called an "item", into each bytes value of a key.
struct Packing {
  // SavedModels store these numbers.
  enum Codec : int64_t {
    kNone = 0,
    kBytes = 1,   // Little-endian values in C order.
    kZlib = 2,    // The same, as one zlib stream.
    kTensor = 3,  // A TensorProto.
    kRecord = 4,  // There is no key: the one string of a row is its whole record.
  };
  static constexpr int64_t kAnySize = -1;

  Codec codec = kNone;
  // Whether a row holds exactly one item, or a step of a feature list does.
  bool is_single = false;
  // Whether each item counts as a step, so that the step offsets tell where it ends.
  bool items_are_steps = false;
  // Whether the next column has the items' shapes, end to end. Those of TensorProtos are put
  // there. Any others are read from that column's key, and the items must agree with them.
  bool has_shapes = false;
  std::vector<int64_t> dims;  // Of an item.

  // Python and the op give each column's packing as the fields above, with the rank before the
  // dims. This takes one from the front of the numbers, and returns false if there is none.
  bool Take(const int64_t*& numbers, const int64_t* end) {
    if (end - numbers < 5 || numbers[0] < kNone || numbers[0] > kRecord) return false;
    const int64_t rank = numbers[4];
    if (rank < 0 || rank > end - numbers - 5) return false;
    codec = static_cast<Codec>(numbers[0]);
    is_single = numbers[1] != 0;
    items_are_steps = numbers[2] != 0;
    has_shapes = numbers[3] != 0;
    dims.assign(numbers + 5, numbers + 5 + rank);
    numbers += 5 + rank;
    return true;
  }
};

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_PACKING_H_
