// Weighs what is about to be read, and cuts it into parts that fit in memory.

#ifndef TFS_CC_READ_WEIGH_H_
#define TFS_CC_READ_WEIGH_H_

#include <functional>

#include "cc/read/order.h"

namespace tfs {

void ForeseeRow(const Records& set, int64_t row);

// Its `own` counts only the records that are given out.
Weight WeighSelection(const Records& set, const Selection& selection);

// The weight of consecutive rows, or of any rows, once they have been copied out of the set.
Weight WeighCopies(const Records& set, Range rows);
Weight WeighCopies(const Records& set, const int64_t* rows, size_t count);

// Halves the stretch `numbers` of `rows` until each part fits in `bytes`, and visits the parts in
// order. The gaps of the halves are weighed. It stops at the first error of `visit`.
using PartVisitor = std::function<Status(Range numbers, Selection, const Weight&)>;
Status ForEachPart(const Records& set, const int64_t* rows, Range numbers, double bytes, Gaps gaps,
                   const PartVisitor& visit);

}  // namespace tfs

#endif  // TFS_CC_READ_WEIGH_H_
