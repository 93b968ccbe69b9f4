#ifndef TFS_CC_EXAMPLE_SPARSE_H_
#define TFS_CC_EXAMPLE_SPARSE_H_

#include <cstdint>
#include <string_view>

#include "cc/base/status.h"

namespace tfs {

// The coordinates of a sparse tensor, in any order.
struct SparseIndices {
  const int64_t* indices;  // [num_values, rank]
  const int64_t* shape;    // [rank]
  int64_t num_values;
  int64_t rank;
};

// The number of rows, where the first `row_rank` dimensions together count them.
Status CountSparseRows(std::string_view key, const SparseIndices& sparse, int64_t row_rank,
                       int64_t* num_rows);

// Checks the coordinates against the shape. Fills `order` [num_values] with the permutation that
// sorts them in C order, and `row_offsets` [num_rows + 1] with where each row then starts.
Status SortSparse(std::string_view key, const SparseIndices& sparse, int64_t row_rank,
                  int64_t num_rows, int64_t* order, int64_t* row_offsets);

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_SPARSE_H_
