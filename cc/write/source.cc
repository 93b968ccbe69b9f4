#include "cc/write/source.h"

#include "cc/example/encoder.h"
#include "cc/frame/crc32c.h"

namespace tfs {

RecordSource::Piece StringSource::Take(int64_t begin, uint64_t bytes) const {
  Piece piece = {{begin, begin}, 0};
  while (piece.rows.end < num_rows() && piece.bytes < bytes) {
    piece.bytes += records_[piece.rows.end++].size() + kFrameOverhead;
  }
  return piece;
}

Status StringSource::Frame(Range rows, Buffer* out) const {
  size_t bytes = 0;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    if (records_[row].size() > kMaxRecordBytes) {
      return InvalidArgument("a record of ", records_[row].size(),
                             " bytes is past the 2 GiB limit");
    }
    bytes += records_[row].size() + kFrameOverhead;
  }
  char* const begin = out->Reserve(bytes);
  char* frame = begin;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    Store<uint64_t>(records_[row].size(), frame);
    frame = Copy(records_[row], frame + kFrameHeader) + kFrameFooter;
  }
  SealFrames(begin, frame);
  out->Extend(bytes);
  return {};
}

RecordSource::Piece ExampleSource::Take(int64_t begin, uint64_t bytes) const {
  const Range rows = plan_.Take(batch_, {begin, batch_.num_rows}, bytes);
  return {rows, plan_.EstimateBytes(batch_, rows)};
}

Status ExampleSource::Frame(Range rows, Buffer* out) const {
  const ThreadEncoder encoder;
  for (; rows.size() > 0; rows.begin = encoder->block().end) {
    TFS_RETURN_IF_ERROR(encoder->Measure(plan_, batch_, rows));
    const Range block = encoder->block();
    const size_t size = encoder->block_bytes() + block.size() * kFrameOverhead;
    char* const begin = out->Reserve(size + kWriteSlack);
    TFS_RETURN_IF_ERROR(encoder->Write(kFrameHeader, kFrameFooter, begin));
    SealFrames(begin, begin + size);
    out->Extend(size);
  }
  return {};
}

}  // namespace tfs
