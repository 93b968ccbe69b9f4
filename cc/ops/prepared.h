#ifndef TFS_CC_OPS_PREPARED_H_
#define TFS_CC_OPS_PREPARED_H_

#include <cstdint>
#include <utility>

#include "cc/base/block_pool.h"
#include "cc/ops/kernel.h"

namespace tfs {

// The values of a tensor, which any thread can prepare before there is a call to output it.
class Prepared {
 public:
  Prepared() = default;
  // Strings are empty, and numbers are not set.
  Prepared(BlockPool& pool, TF_DataType type, int64_t first_dim, size_t bytes);
  Prepared(Prepared&&) = default;
  Prepared& operator=(Prepared&& other) noexcept;
  ~Prepared();

  char* data() const { return block_.get(); }

  // Makes it an output, without a copy. The tensor then owns the values.
  Status GiveTo(Call& call, int index, const std::vector<int64_t>& other_dims) &&;

 private:
  BlockPool::Block block_;
  TF_DataType type_ = TF_INT64;
  int64_t first_dim_ = 0;
  size_t bytes_ = 0;
};

inline constexpr int64_t kMaxOtherDims = 253;  // With the first, the most that TensorFlow allows.

}  // namespace tfs

#endif  // TFS_CC_OPS_PREPARED_H_
