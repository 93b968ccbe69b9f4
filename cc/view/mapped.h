// Views whose records are whole records of others.

#ifndef TFS_CC_VIEW_MAPPED_H_
#define TFS_CC_VIEW_MAPPED_H_

#include "cc/view/view.h"

namespace tfs {

// Any rows of `base`, in any order.
Status Select(SharedRecords base, std::vector<int64_t> rows, SharedRecords* view);

// `count` rows of `base`, each `step` after the one before. It takes no memory for them.
Status Slice(SharedRecords base, int64_t first, int64_t step, int64_t count, SharedRecords* view);

// `size` rows: all of `base` as often as fits, which is at least once, and then rows from all over
// it. Each epoch of a shuffle chooses those anew.
Status Repeat(SharedRecords base, int64_t size, SharedRecords* view);

// All the rows of both, each in its order. Any stretch holds their shares to within one row.
Status Interleave(SharedRecords first, SharedRecords second, SharedRecords* view);

}  // namespace tfs

#endif  // TFS_CC_VIEW_MAPPED_H_
