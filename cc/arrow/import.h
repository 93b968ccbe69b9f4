// Views Arrow memory as columns, through Arrow's C data interface.

#ifndef TFS_CC_ARROW_IMPORT_H_
#define TFS_CC_ARROW_IMPORT_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "cc/example/plan.h"

namespace tfs {

// The two structs of the interface, whose layout Arrow guarantees.
struct ArrowSchema {
  const char* format;
  const char* name;
  const char* metadata;
  int64_t flags;
  int64_t n_children;
  ArrowSchema** children;
  ArrowSchema* dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

struct ArrowBatch {
  Batch batch;  // The caller sets `first_row`.
  std::deque<std::vector<uint8_t>> unpacked_bits;
};

// `array` is a record batch with a column for each of the plan's features. A column is an optional
// list (or two, for a feature list), of any number of fixed-size lists, of numbers or strings. A
// null row is missing, and any other null is an error. Only bitmaps are copied, so the array must
// outlive `out`.
Status ImportArrow(const Plan& plan, const ArrowSchema& schema, const ArrowArray& array,
                   ArrowBatch* out);

}  // namespace tfs

#endif  // TFS_CC_ARROW_IMPORT_H_
