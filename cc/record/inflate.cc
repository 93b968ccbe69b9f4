#include "cc/record/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

namespace tfs {
namespace {

constexpr size_t kMaxStepBytes = 1 << 30;

std::shared_ptr<z_stream> NewStream() {
  return {new z_stream{}, [](z_stream* stream) {
            inflateEnd(stream);
            delete stream;
          }};
}

Status Checked(int result) {
  if (result == Z_OK) return {};
  return Status(result == Z_MEM_ERROR ? Code::kResourceExhausted : Code::kInternal,
                Concat("zlib failed: ", zError(result)));
}

}  // namespace

Status Inflater::Start(const Restart& restart) {
  stream_ = NewStream();
  offset_ = restart.offset;
  input_end_ = restart.file_offset;
  headless_ = restart.file_offset != 0 && restart.state == nullptr;
  const int with_header = MAX_WBITS + (compression_ == Compression::kGzip ? 16 : 0);
  const int result = restart.state
                         ? inflateCopy(stream_.get(), restart.state.get())
                         : inflateInit2(stream_.get(), headless_ ? -MAX_WBITS : with_header);
  stream_->avail_in = 0;
  return Checked(result);
}

uint64_t Inflater::file_offset() const { return input_end_ - stream_->avail_in; }

Status Inflater::Snapshot(Restart* restart) const {
  *restart = {offset_, file_offset(), NewStream()};
  return Checked(inflateCopy(restart->state.get(), stream_.get()));
}

Status Inflater::Refill() {
  if (stream_->avail_in != 0) return {};
  char* const input = input_.Reserve(input_bytes_);
  size_t count;
  TFS_RETURN_IF_ERROR(file_.Read(input_end_, input_bytes_, input, &count));
  input_end_ += count;
  stream_->next_in = reinterpret_cast<const Bytef*>(input);
  stream_->avail_in = count;
  return {};
}

Status Inflater::Read(size_t size, char* out, size_t* count) {
  for (*count = 0; *count < size;) {
    TFS_RETURN_IF_ERROR(Refill());
    const size_t step = std::min(size - *count, kMaxStepBytes);
    stream_->next_out = reinterpret_cast<Bytef*>(out + *count);
    stream_->avail_out = step;
    const int result = inflate(stream_.get(), Z_NO_FLUSH);
    *count += step - stream_->avail_out;
    offset_ += step - stream_->avail_out;
    if (result == Z_STREAM_END) {
      TFS_RETURN_IF_ERROR(Refill());
      if (headless_ || stream_->avail_in == 0) break;
      TFS_RETURN_IF_ERROR(Checked(inflateReset(stream_.get())));
    } else if (result == Z_MEM_ERROR) {
      return Checked(result);
    } else if (result != Z_OK) {
      const bool cut = result == Z_BUF_ERROR;
      return Damaged(cut ? "it is cut short" : stream_->msg ? stream_->msg : zError(result));
    }
  }
  return {};
}

Status Inflater::Damaged(std::string_view problem) const {
  return DataLoss("the ", compression_ == Compression::kGzip ? "GZIP" : "ZLIB",
                  " stream is damaged: ", problem);
}

}  // namespace tfs
