#include "cc/example/sparse.h"

#include <algorithm>
#include <numeric>

#include "cc/base/text.h"

namespace tfs {
namespace {

// Far more than memory holds, and small enough that the offsets' size cannot overflow.
constexpr int64_t kMaxRows = int64_t{1} << 40;

std::string Tuple(const int64_t* values, int64_t count) {
  std::string text = "[";
  for (int64_t i = 0; i < count; ++i) text += Concat(i == 0 ? "" : ", ", values[i]);
  return text + "]";
}

}  // namespace

Status CountSparseRows(std::string_view key, const SparseIndices& sparse, int64_t row_rank,
                       int64_t* num_rows) {
  // With no dimensions, an empty tensor of indices could claim any number of values.
  bool valid =
      row_rank >= 0 && row_rank <= sparse.rank && (sparse.rank > 0 || sparse.num_values <= 1);
  *num_rows = 1;
  for (int64_t d = 0; valid && d < sparse.rank; ++d) {
    valid = sparse.shape[d] >= 0 &&
            !(d < row_rank && __builtin_mul_overflow(*num_rows, sparse.shape[d], num_rows));
  }
  if (valid && *num_rows <= kMaxRows) return {};
  return InvalidArgument("feature ", Quote(key), ": the sparse shape ",
                         Tuple(sparse.shape, sparse.rank), " cannot be split into rows");
}

Status SortSparse(std::string_view key, const SparseIndices& sparse, int64_t row_rank,
                  int64_t num_rows, int64_t* order, int64_t* row_offsets) {
  const auto index_of = [&](int64_t value) { return sparse.indices + value * sparse.rank; };
  std::fill_n(row_offsets, num_rows + 1, 0);
  for (int64_t value = 0; value < sparse.num_values; ++value) {
    const int64_t* const index = index_of(value);
    uint64_t row = 0;
    for (int64_t d = 0; d < sparse.rank; ++d) {
      if (index[d] < 0 || index[d] >= sparse.shape[d]) {
        return InvalidArgument("feature ", Quote(key), row_rank ? Concat(", row ", index[0]) : "",
                               ": the sparse index ", Tuple(index, sparse.rank),
                               " is outside the shape ", Tuple(sparse.shape, sparse.rank));
      }
      if (d < row_rank) row = row * sparse.shape[d] + index[d];
    }
    ++row_offsets[row + 1];
  }
  std::partial_sum(row_offsets, row_offsets + num_rows + 1, row_offsets);

  const auto precedes = [&](int64_t a, int64_t b) {
    return std::lexicographical_compare(index_of(a), index_of(a + 1), index_of(b), index_of(b + 1));
  };
  int64_t* const end = order + sparse.num_values;
  std::iota(order, end, 0);
  if (!std::is_sorted(order, end, precedes)) std::stable_sort(order, end, precedes);
  return {};
}

}  // namespace tfs
