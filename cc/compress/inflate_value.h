#ifndef TFS_CC_COMPRESS_INFLATE_VALUE_H_
#define TFS_CC_COMPRESS_INFLATE_VALUE_H_

#include <cstdint>
#include <memory>
#include <string_view>

#include "cc/base/bytes.h"

struct z_stream_s;

namespace tfs {

// Inflates values that are each one whole zlib stream. Each thread needs its own.
class ValueInflater {
 public:
  enum class Result { kOk, kDamaged, kTooLarge };

  // A value is kept as it is inflated only up to this size. A larger one is first measured, so
  // that memory is taken only for a stream that is sound and within its limit.
  static constexpr uint64_t kUnmeasuredBytes = 8 << 20;

  // Sets `value`, which is valid until the next call, unless it has more than `limit` bytes.
  Result Inflate(std::string_view stream, uint64_t limit, std::string_view* value);

 private:
  Result Run(std::string_view stream, uint64_t limit, uint64_t room, uint64_t* size);

  std::shared_ptr<z_stream_s> state_;
  Buffer output_;
};

}  // namespace tfs

#endif  // TFS_CC_COMPRESS_INFLATE_VALUE_H_
