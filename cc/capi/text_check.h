#ifndef TFS_CC_CAPI_TEXT_CHECK_H_
#define TFS_CC_CAPI_TEXT_CHECK_H_

#include <vector>

#include "cc/base/text.h"
#include "cc/example/column_builder.h"

namespace tfs {

// Checks that the strings of one column are UTF-8, as its rows are decoded. It also measures them,
// so that Python's str objects can be made at once, and then filled without the GIL.
class TextCheck {
 public:
  explicit TextCheck(const ColumnBuilder& column) : column_(&column) {}

  void Start();
  // Takes the next rows, which have been decoded. On failure, `refused` says which of them it was.
  Status AddRows(size_t count, size_t* refused);

  const TextSize& size_of(int64_t value) const { return sizes_[value]; }

 private:
  const ColumnBuilder* column_;
  int64_t num_rows_ = 0;
  std::vector<TextSize> sizes_;
};

}  // namespace tfs

#endif  // TFS_CC_CAPI_TEXT_CHECK_H_
