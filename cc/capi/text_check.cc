#include "cc/capi/text_check.h"

namespace tfs {
namespace {

// How many values the first `rows` rows hold.
size_t ValuesIn(const ColumnBuilder& column, int64_t rows) {
  if (column.request().size != Request::kAnySize) return rows * column.request().size;
  const int64_t end = column.row_offsets()[rows];
  return column.request().has_steps() ? column.step_offsets()[end] : end;
}

}  // namespace

void TextCheck::Start() {
  num_rows_ = 0;
  sizes_.clear();
}

Status TextCheck::AddRows(size_t count, size_t* refused) {
  for (size_t i = 0; i < count; ++i) {
    for (const size_t end = ValuesIn(*column_, ++num_rows_); sizes_.size() < end;) {
      const auto bytes = Load<std::string_view>(column_->values(), sizes_.size());
      if (MeasureUtf8(bytes, &sizes_.emplace_back())) continue;
      *refused = i;
      return InvalidArgument("feature ", Quote(column_->request().feature.key),
                             " is not UTF-8, though the schema has it as text. To read its bytes, "
                             "give it the dtype bytes in `schema`");
    }
  }
  return {};
}

}  // namespace tfs
