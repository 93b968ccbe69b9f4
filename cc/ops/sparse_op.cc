#include "cc/base/text.h"
#include "cc/example/sparse.h"
#include "cc/ops/kernel.h"

namespace tfs {
namespace {

// Finds the rows of a sparse tensor. Stock ops could, but their errors would not name the feature.
class SparseRowsKernel {
 public:
  Status Init(Attributes& attributes) {
    key_ = attributes.String("key");
    row_rank_ = attributes.Int("row_rank");
    return attributes.status();
  }

  Status Compute(Call& call) const {
    Tensor indices, shape, values_shape;
    TFS_RETURN_IF_ERROR(call.Input(0, &indices));
    TFS_RETURN_IF_ERROR(call.Input(1, &shape));
    TFS_RETURN_IF_ERROR(call.Input(2, &values_shape));
    if (indices.rank() != 2 || shape.rank() != 1 || indices.dim(1) != shape.dim(0) ||
        values_shape.Count() != 1 || *values_shape.data<int64_t>() != indices.dim(0)) {
      return InvalidArgument("feature ", Quote(key_),
                             ": the sparse indices, values and shape do not match");
    }
    const SparseIndices sparse = {indices.data<int64_t>(), shape.data<int64_t>(), indices.dim(0),
                                  indices.dim(1)};
    int64_t num_rows;
    TFS_RETURN_IF_ERROR(CountSparseRows(key_, sparse, row_rank_, &num_rows));
    Tensor order, row_offsets;
    TFS_RETURN_IF_ERROR(call.Output(0, TF_INT64, {sparse.num_values}, &order));
    TFS_RETURN_IF_ERROR(call.Output(1, TF_INT64, {num_rows + 1}, &row_offsets));
    return SortSparse(key_, sparse, row_rank_, num_rows, order.data<int64_t>(),
                      row_offsets.data<int64_t>());
  }

 private:
  std::string key_;
  int64_t row_rank_ = 0;
};

[[maybe_unused]] const bool registered =
    Register<SparseRowsKernel>({"TfsSparseRows",
                                {"indices: int64", "dense_shape: int64", "values_shape: int64"},
                                {"order: int64", "row_offsets: int64"},
                                {"key: string", "row_rank: int >= 0"}});

}  // namespace
}  // namespace tfs
