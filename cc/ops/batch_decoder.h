#ifndef TFS_CC_OPS_BATCH_DECODER_H_
#define TFS_CC_OPS_BATCH_DECODER_H_

#include <memory>
#include <mutex>
#include <vector>

#include "cc/example/decoder.h"
#include "cc/ops/prepared.h"
#include "cc/read/pass.h"

namespace tfs {

// Decodes rows into the outputs of TfsReadBatch. Any number of threads may use it.
class BatchDecoder {
 public:
  // Reads the attributes that describe the columns.
  Status Init(Attributes& attributes);

  // What a row's columns of a fixed size take.
  uint64_t fixed_row_bytes() const;

  Status Decode(Pass& pass, Range turns, std::vector<Prepared>* outputs);
  Status Output(std::vector<Prepared> outputs, Call& call) const;

 private:
  Status TakeDecoder(std::unique_ptr<Decoder>* decoder);
  Status AllocateValues(size_t column, int64_t count, Prepared* values) const;
  Status OutputTheRest(const Decoder& decoder, int64_t rows, std::vector<Prepared>& outputs) const;

  std::vector<Request> requests_;
  std::vector<std::vector<int64_t>> shapes_;  // Of each output, after its first dimension.
  std::vector<int64_t> widths_;               // Of one value.
  int num_offsets_ = 0;
  int num_masks_ = 0;

  static constexpr size_t kMostIdleBytes = 32 << 20;
  const std::shared_ptr<BlockPool> pool_ = std::make_shared<BlockPool>(kMostIdleBytes);
  std::mutex mutex_;
  std::vector<std::unique_ptr<Decoder>> idle_;
};

}  // namespace tfs

#endif  // TFS_CC_OPS_BATCH_DECODER_H_
