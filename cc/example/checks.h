#ifndef TFS_CC_EXAMPLE_CHECKS_H_
#define TFS_CC_EXAMPLE_CHECKS_H_

#include "cc/base/status.h"
#include "cc/example/column.h"
#include "cc/example/plan.h"

namespace tfs {

// Checks everything that these rows of one column hold: its offsets at every level, and that no
// float64 overflows. After it, the rows can be read with no further check.
//
// Sets `one_value_each` if every row has exactly one value.
Status CheckRows(const Entry& entry, const Batch& batch, Range rows, bool* one_value_each);

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_CHECKS_H_
