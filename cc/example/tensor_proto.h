#ifndef TFS_CC_EXAMPLE_TENSOR_PROTO_H_
#define TFS_CC_EXAMPLE_TENSOR_PROTO_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "cc/base/status.h"
#include "cc/example/column.h"

namespace tfs {

// Returns the number of values in a shape, or -1 if a size is negative or the shape is absurd.
// Even a shape with no values can be that, since each of its empty lists takes an offset.
int64_t CountValues(const std::vector<int64_t>& dims);

// Reads what tf.io.serialize_tensor makes, with the values that tf.io.parse_tensor gives.
class TensorProto {
 public:
  // Checks all of the message, and takes no memory for its values. The message must outlive this.
  // An error's text continues "a tensor that".
  Status Parse(std::string_view message);

  ValueType type() const { return type_; }
  const std::vector<int64_t>& dims() const { return dims_; }
  int64_t num_values() const { return num_values_; }
  // A message may list fewer values than its shape has. The last, or zero, then fills the rest.
  int64_t num_filled() const { return num_filled_; }

  // `out` has room for all the values. Strings are std::string_view, and point into the message.
  void CopyTo(char* out) const;

 private:
  bool ReadShape(std::string_view shape);
  template <typename Visit>
  bool ForEachListed(Visit visit) const;
  template <typename Visit>
  bool ForEachJoinedString(Visit visit) const;

  std::string_view message_;
  std::string_view content_;
  ValueType type_ = ValueType::kFloat32;
  int64_t width_ = 0;
  std::vector<int64_t> dims_;
  int64_t num_values_ = 0;
  int64_t num_filled_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_TENSOR_PROTO_H_
